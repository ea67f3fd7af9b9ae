# @package _global_
numMixUp: 1
mix:
  name: none
