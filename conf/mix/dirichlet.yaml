# @package _global_
numMixUp: 2
mix:
  name: dirichlet
