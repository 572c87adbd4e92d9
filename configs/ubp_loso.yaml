# UBP on THINGS-EEG2 with one subject left out, stopped on held-out training concepts.
extends: ubp.yaml
model:
  init_args:
    learning_rate: 1.0e-5
data:
  init_args:
    protocol: loso
    val_fraction: 0.05
early_stopping:
  monitor: val_top1
