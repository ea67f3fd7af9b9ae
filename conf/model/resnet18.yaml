backbones: [resnet18.tv_in1k]
head: fitted
