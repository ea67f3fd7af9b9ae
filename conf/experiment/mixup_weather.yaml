# @package _global_
# Kenta Itakura, "Image classification using CNN with mixup data augmentation". See docs/recipes.md.
defaults:
  - override /mix: nway
  - override /model: resnet18_random_head
  - override /loss: cross_entropy
  - override /optim: sgd_time_decay

data:
  fallback: weather
optim:
  batch_size: 25
  keep_best: false
trainer:
  max_epochs: 20
  val_check_interval: 30
