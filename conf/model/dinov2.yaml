backbones: [vit_small_patch14_dinov2.lvd142m]
head: fitted
