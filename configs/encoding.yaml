# The encoding model on THINGS-EEG2 within subject. With recordings.yaml, a lab's first try.
model:
  class_path: EncodingModel
data:
  class_path: ThingsEEG2
  init_args:
    channels: posterior
    window: [0.0, 1.0]
    backbone: OpenCLIP
    views:
      stage1: {class_path: Layers, init_args: {layers: 1, pooling: 4}}
      stage2: {class_path: Layers, init_args: {layers: 2, pooling: 4}}
      stage3: {class_path: Layers, init_args: {layers: 3, pooling: 3}}
      stage4: {class_path: Layers, init_args: {layers: 4, pooling: mean}}
      dinov2: {class_path: Layers, init_args: {layers: 5, pooling: 4, backbone: Timm}}
trainer:
  max_epochs: 1
early_stopping: null
