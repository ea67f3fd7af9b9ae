# @package _global_
# The model of `quick`, then its last stages trained.
defaults:
  - override /augment: crop

trainer:
  max_epochs: 6
