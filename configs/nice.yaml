# NICE on THINGS-EEG2 within subject, ranking the test images and not concept templates.
model:
  class_path: EuclideanAlignment
  init_args:
    encoder:
      class_path: TSConv
      init_args:
        pointwise: true
        init_std: 0.02
    view: image
    image_projector: Identity
    normalize: both
    loss:
      class_path: InfoNCE
      init_args:
        scale: 14.28571429  # 1 / 0.07
    learning_rate: 2.0e-4
    weight_decay: 0.0
    betas: [0.5, 0.999]
data:
  class_path: ThingsEEG2
  init_args:
    window: [0.0, 1.0]
    batch_size: 1000
    val_fraction: 0.045  # 74 concepts, which have the authors' 740 images
    backbone:
      class_path: OpenCLIP
      init_args:
        model: ViT-L-14
    views:
      image: Original
trainer:
  max_epochs: 200
select_by: val_loss
