# HyFI on THINGS-MEG within subject, as its authors' code runs it.
extends: hyfi.yaml
data:
  class_path: ThingsMEG
  prior_init_args: keep
  init_args:
    channels: null
    batch_size: 512
