# The keys and their defaults are in evenmix.config.schema; `--cfg job` prints them all. The options of mix, balance,
# augment, loss and head are the classes and modules of those names, and need no file here.
defaults:
  - schema
  - _self_
  - mix: null  # choosing one sets numMixUp
  - balance: none
  - augment: none
  - transform: none
  - model: resnet18
  - head: null  # the model's
  - loss: balanced_softmax
  - optim: adamw
  - logger: tensorboard
  - callbacks: none
  - experiment: best
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  run:
    dir: ${evenmix.folder:${oc.select:resume,null}}
  sweep:
    dir: ${evenmix.folder:null}
  runtime:
    output_dir: ${hydra.run.dir}  # until a job starts
  output_subdir: null  # a run stores its own config.yaml
  callbacks:
    sweep:
      _target_: evenmix.training.sweep.Sweep
  help:
    template: |
      Train a classifier, or a sweep of them. In a clone, `python train.py` is the same command.

      usage: evenmix train [KEY=VALUE ...] [-m] [--cfg job]

        evenmix train data.root=photos/                    the default recipe, on your pictures
        evenmix train experiment=quick data.root=photos/   a smaller model, in seconds
        evenmix train experiment=demo                      a synthetic sample; no data needed
        evenmix train experiment=mixup_weather             a published recipe; fetches its data
        evenmix train experiment=oversample_food           the other one
        evenmix train -m experiment=finetune data.root=photos/ numMixUp=1,2,3 seed=0,1,2
        evenmix train resume=outputs/RUN                   continue a run that was stopped

      Choose an option of a group with GROUP=OPTION, or GROUP=FILE.yaml for your own:

      $APP_CONFIG_GROUPS
      --cfg job prints every setting and trains nothing. --hydra-help lists Hydra's other flags.
