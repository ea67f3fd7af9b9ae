mlflow:
  _target_: lightning.pytorch.loggers.MLFlowLogger
  experiment_name: evenmix
  run_name: null
  tracking_uri: ${oc.env:MLFLOW_TRACKING_URI,sqlite:///mlflow.db}
