# Multi-blur on THINGS-MEG within subject.
extends: multiblur.yaml
model:
  init_args:
    encoder:
      init_args:
        n_filters: 50
        non_negative: false
        batch_norm: false
        width: 150
    mixer:
      init_args:
        pseudo_views: 3
    image_projector:
      init_args:
        hidden: 1024
        dropout_first: true
data:
  class_path: ThingsMEG
  prior_init_args: keep
trainer:
  max_epochs: 100
