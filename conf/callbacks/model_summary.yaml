model_summary:
  _target_: lightning.pytorch.callbacks.RichModelSummary
  max_depth: 2
