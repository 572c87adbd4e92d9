# NeuroBridge on THINGS-MEG within subject.
extends: neurobridge.yaml
model:
  init_args:
    encoder:
      class_path: TSConv
      init_args:
        pointwise: true
data:
  class_path: ThingsMEG
  prior_init_args: keep
  init_args:
    channels: null
    window: [0.0, 0.995]
    whitening: zscore
