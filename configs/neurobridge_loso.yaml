# NeuroBridge on THINGS-EEG2 with one subject left out.
extends: neurobridge.yaml
model:
  init_args:
    encoder:
      class_path: TSConv
      init_args:
        pointwise: true
data:
  init_args:
    protocol: loso
    channels: null
