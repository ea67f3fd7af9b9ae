# @package _global_
# A head fitted on frozen ResNet-18 and DINOv2-S features.
defaults:
  - override /model: resnet18_dinov2
