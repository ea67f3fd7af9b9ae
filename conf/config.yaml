# Keys that no file here sets have their defaults in evenmix.training.config; `--cfg job` prints them all.
defaults:
  - _self_
  - mix: null  # N-way, with numMixUp=1 until a recipe or the user raises it
  - balance: none
  - augment: none
  - model: resnet18
  - loss: balanced_softmax
  - optim: adamw
  - experiment: best
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null  # a run stores its own config.yaml
