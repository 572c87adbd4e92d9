# UBP on THINGS-MEG within subject.
extends: ubp.yaml
data:
  class_path: ThingsMEG
  prior_init_args: keep
  init_args:
    channels: null
