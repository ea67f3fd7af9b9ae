# A logger that takes a `save_dir` and is given none gets the run's folder.
tensorboard:
  _target_: evenmix.training.loggers.SharedCharts
  name: tensorboard
  version: ""
  default_hp_metric: false
