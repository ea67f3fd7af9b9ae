name: sgd
lr: 3.0e-4
momentum: 0.9
head_lr_factor: 10
weight_decay: 1.0e-4
schedule: constant
warmup: 0
