# Subject mixing on THINGS-EEG2 with one subject left out, after the unpublished Neurobridge_ssl.
# Its own are TSConv, the width, the rate and the mixing. The rest is our choice, from NeuroBridge.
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
        width: 64
    image_projector: *projector
    loss:
      class_path: MultiPositiveNCE
      init_args:
        scale: 2.72691869  # softplus(ln(1 / 0.07))
    learning_rate: 3.0e-4
data:
  class_path: ThingsEEG2
  init_args:
    protocol: loso
    channels: null
    window: [0.0, 1.0]
    batch_size: 1024
    group_by_image: true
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
    augmentations: [SubjectMixing]
trainer:
  max_epochs: 50
early_stopping: null
