# UBP on THINGS-MEG with one subject left out, stopped on held-out training concepts.
extends: ubp_loso.yaml
data:
  class_path: ThingsMEG
  prior_init_args: keep
  init_args:
    channels: null
