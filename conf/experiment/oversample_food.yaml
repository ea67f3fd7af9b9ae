# @package _global_
# Kenta Itakura, "Oversampling for deep learning: classification example". See docs/recipes.md.
defaults:
  - override /balance: oversample_once
  - override /augment: affine
  - override /model: resnet18_random_head
  - override /loss: cross_entropy
  - override /optim: sgd

data:
  fallback: food
  split: [0.8, 0.1, 0.1]
  shuffle: false
optim:
  batch_size: 64
  keep_best: false
trainer:
  max_epochs: 30
  val_check_interval: 10
