# Two teachers (DTHA) on THINGS-MEG within subject, with multi-blur's encoder.
# DTHA has no code. Our choice: the loss's scale, the batches, the window and DINOv2's mixer and
# adapter are as in multi-blur.
model:
  class_path: FusedScoreAlignment
  init_args:
    encoder:
      class_path: SpatialFilters
      init_args:
        n_filters: 50
        non_negative: false
        batch_norm: false
        width: 150
    geometry: Sphere
    lift_brain: false
    learn_brain_scale: false
    views: [blurs, layers]
    normalize_features: false
    mixer:
      class_path: ViewMixer
      init_args:
        pseudo_views: 3
    image_projector:
      class_path: Adapter
      init_args:
        hidden: 1024
        dropout_first: true
    loss:
      class_path: InfoNCE
      init_args:
        scale: 1.0
    learning_rate: 1.0e-3
    schedule: cosine
    warmup_epochs: 10
data:
  class_path: ThingsMEG
  init_args:
    window: [0.0, 1.0]
    whitening: mvnn  # DTHA whitens MEG too. The method is our choice
    batch_size: 1024
    drop_last: true
    backbone: OpenCLIP
    views:
      blurs:
        class_path: Stack
        init_args:
          views:
            - {class_path: GaussianBlur, init_args: {kernel_size: 1}}
            - {class_path: GaussianBlur, init_args: {kernel_size: 3}}
            - {class_path: GaussianBlur, init_args: {kernel_size: 9}}
            - {class_path: GaussianBlur, init_args: {kernel_size: 15}}
            - {class_path: GaussianBlur, init_args: {kernel_size: 21}}
            - {class_path: GaussianBlur, init_args: {kernel_size: 27}}
            - {class_path: GaussianBlur, init_args: {kernel_size: 33}}
            - {class_path: GaussianBlur, init_args: {kernel_size: 39}}
            - {class_path: GaussianBlur, init_args: {kernel_size: 45}}
            - {class_path: GaussianBlur, init_args: {kernel_size: 51}}
            - {class_path: GaussianBlur, init_args: {kernel_size: 57}}
            - {class_path: GaussianBlur, init_args: {kernel_size: 63}}
      layers:
        class_path: Layers
        init_args:
          layers: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]
          backbone:
            class_path: Timm  # At 224 pixels, which is our choice
            init_args:
              model: vit_large_patch14_dinov2.lvd142m
trainer:
  max_epochs: 250
early_stopping: null
