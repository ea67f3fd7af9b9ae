# @package _global_
# A head fitted on DINOv2-S at a small size, for `evenmix export --int8`.
defaults:
  - override /model: dinov2

data:
  size: 140
