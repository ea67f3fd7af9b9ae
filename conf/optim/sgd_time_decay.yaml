name: sgd
lr: 1.0e-3
momentum: 0.9
time_decay: 0.01
weight_decay: 0
schedule: constant
warmup: 0
