backbones: [resnet18.tv_in1k, vit_small_patch14_dinov2.lvd142m]
head: fitted
