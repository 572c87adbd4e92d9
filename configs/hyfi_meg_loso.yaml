# HyFI on THINGS-MEG with one subject left out, stopped on held-out training concepts.
extends: hyfi_meg.yaml
model:
  init_args:
    learning_rate: 3.0e-5
data:
  init_args:
    protocol: loso
    val_fraction: 0.05
early_stopping:
  monitor: val_top1
