# Multi-blur on THINGS-MEG within subject.
model:
  class_path: EuclideanAlignment
  init_args:
    encoder:
      class_path: SpatialFilters
      init_args:
        n_filters: 50
        non_negative: false
        batch_norm: false
        width: 150
    view: blurs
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
    weight_decay: 0.01
data:
  class_path: ThingsMEG
  init_args:
    window: [0.0, 1.0]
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
trainer:
  max_epochs: 100
early_stopping: null
