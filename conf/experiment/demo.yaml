# @package _global_
# Mixup and oversampling on a small synthetic sample that evenmix draws itself.
defaults:
  - override /mix: nway
  - override /balance: oversample
  - override /augment: crop
  - override /model: resnet18_random_head
  - override /loss: cross_entropy

data:
  fallback: synthetic
  size: 96
optim:
  lr: 5.0e-4
  keep_best: false
trainer:
  max_epochs: 3
  val_check_interval: 10
