format: 2
command: evenmix train experiment=demo "model.backbones=[test_resnet]" model.pretrained=false
  data.size=32 trainer.precision=32 trainer.accelerator=cpu trainer.max_epochs=1 data.root=/photos
  "data.group=visit\d+" folds=3
experiment: demo
numMixUp: 2
seed: 0
aim: balanced
folds: 3
refit: false
data:
  root: /photos
  test: null
  fallback: synthetic
  layout: auto
  pattern: null
  group: visit\d+
  merge: {}
  exclude: []
  size: 32
  split:
  - 0.7
  - 0.1
  - 0.2
  shuffle: true
  split_from: null
  pictures: null
  columns: {}
mix:
  name: nway
  off_epochs: 0
balance:
  name: oversample
  keep_all: true
  redraw: true
augment:
  name: crop
  min_area: 0.5
  flip: true
model:
  backbones:
  - test_resnet
  weights: []
  pretrained: false
  head: random
  layers_per_stage: 4
  train_stages: null
  freeze_norm: false
loss:
  name: cross_entropy
  label_smoothing: 0.0
optim:
  name: adamw
  batch_size: 32
  lr: 0.0005
  head_lr_factor: 1.0
  momentum: 0.9
  weight_decay: 0.01
  schedule: cosine
  time_decay: 0.0
  warmup: 0.2
  keep_best: false
  patience: null
trainer:
  max_epochs: 1
  max_steps: -1
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: '32'
  val_check_interval: 10
  check_val_every_n_epoch: 1
  enable_progress_bar: true
checkpoint:
  every_n_steps: null
