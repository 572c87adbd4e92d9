# Multi-blur on THINGS-EEG2 with one subject left out.
model:
  class_path: EuclideanAlignment
  init_args:
    encoder: SpatialFilters
    view: blurs
    normalize_features: false
    mixer: ViewMixer
    image_projector: Adapter
    loss:
      class_path: InfoNCE
      init_args:
        scale: 1.0
    learning_rate: 1.0e-3
    weight_decay: 0.01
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
  max_epochs: 50
early_stopping: null
