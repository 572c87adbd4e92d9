# HyFI on THINGS-EEG2 with one subject left out, stopped on held-out training concepts.
model:
  class_path: InterpolatedAlignment
  init_args:
    encoder: EEGProject
    geometry:
      class_path: Lorentz
      init_args:
        loss_curvature: 0.07
    loss: InfoNCE
    learning_rate: 3.0e-5
data:
  class_path: ThingsEEG2
  init_args:
    channels: posterior
    window: [0.0, 1.0]
    protocol: loso
    val_fraction: 0.05
    batch_size: 1024
    backbone: OpenCLIP
    views:
      semantic: FoveaBlur
      perceptual: GaussianBlur
trainer:
  max_epochs: 50
early_stopping:
  monitor: val_top1
  min_delta: 0.001
  patience: 5
