# UBP on THINGS-EEG2 within subject.
model:
  class_path: UncertaintyAlignment
  init_args:
    encoder: EEGProject
    view: medium
    image_projector: Identity
    loss:
      class_path: InfoNCE
      init_args:
        scale: 2.72691869  # softplus(ln(1 / 0.07))
        learn_scale: true
    learning_rate: 1.0e-4
data:
  class_path: ThingsEEG2
  init_args:
    channels: posterior
    window: [0.0, 1.0]
    batch_size: 1024
    backbone: OpenCLIP
    views:
      light:
        class_path: FoveaBlur
        init_args:
          kernel_size: 45
      medium: FoveaBlur
      heavy:
        class_path: FoveaBlur
        init_args:
          kernel_size: 57
trainer:
  max_epochs: 50
early_stopping:
  monitor: train_loss
  min_delta: 0.001
  patience: 5
