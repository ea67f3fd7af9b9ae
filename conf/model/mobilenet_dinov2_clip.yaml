backbones:
  - mobilenetv3_large_100.ra_in1k
  - vit_small_patch14_dinov2.lvd142m@0.75
  - vit_base_patch32_clip_quickgelu_224.openai
head: fitted
