# @package _global_
# A head fitted on frozen ResNet-18 features.
defaults:
  - override /model: resnet18
