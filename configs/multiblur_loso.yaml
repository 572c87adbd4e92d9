# Multi-blur on THINGS-EEG2 with one subject left out.
extends: multiblur.yaml
data:
  init_args:
    protocol: loso
trainer:
  max_epochs: 50
