backbones: [resnet18.tv_in1k]
head: random
train_stages: null
freeze_norm: false
