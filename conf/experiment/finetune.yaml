# @package _global_
# The model of `quick` on larger pictures, then its last stages trained.
defaults:
  - override /augment: crop

data:
  size: 288
trainer:
  max_epochs: 6
