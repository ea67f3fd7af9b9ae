early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: calibrated_loss/val
  patience: 3
