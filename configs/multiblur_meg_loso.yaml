# Multi-blur on THINGS-MEG with one subject left out.
extends: multiblur_meg.yaml
data:
  init_args:
    protocol: loso
trainer:
  max_epochs: 50  # Our choice, as for EEG
