# @package _global_
# The model of `quick`, then its last stages trained.
defaults:
  - override /augment: crop

model:
  train_stages: 2
  freeze_norm: true
optim:
  keep_best: true
trainer:
  max_epochs: 4
