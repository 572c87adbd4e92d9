# NeuroBridge on THINGS-EEG2 with one subject left out.
model:
  class_path: EuclideanAlignment
  init_args:
    encoder:
      class_path: TSConv
      init_args:
        pointwise: true
    view: image
    normalize_features: false
    brain_projector: &projector
      class_path: Linear
      init_args:
        width: 512
    image_projector: *projector
    loss:
      class_path: InfoNCE
      init_args:
        scale: 2.72691869  # softplus(ln(1 / 0.07))
    learning_rate: 1.0e-4
data:
  class_path: ThingsEEG2
  init_args:
    protocol: loso
    channels: null
    window: [0.0, 1.0]
    batch_size: 1024
    drop_last: true
    backbone: OpenCLIP
    views:
      image:
        class_path: MeanOfViews
        init_args:
          views:
            - class_path: GaussianBlur
              init_args:
                kernel_size: 15
            - GaussianNoise
            - LowResolution
            - Mosaic
    augmentations:
      - class_path: Smoothing
        init_args:
          once: true
trainer:
  max_epochs: 50
early_stopping: null
