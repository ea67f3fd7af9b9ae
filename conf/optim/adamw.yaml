name: adamw
lr: 1.0e-4
schedule: cosine
warmup: 0.2
weight_decay: 0.01
