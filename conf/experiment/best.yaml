# @package _global_
# A head fitted on frozen MobileNetV3, DINOv2-S and CLIP features, and on the class names.
defaults:
  - override /model: mobilenet_dinov2_clip
