wandb:
  _target_: lightning.pytorch.loggers.WandbLogger
  project: evenmix
  name: null
  offline: false
