# Ridge regression from responses to CLIP's embedding, on THINGS-EEG2 within subject.
model:
  class_path: LinearDecoder
data:
  class_path: ThingsEEG2
  init_args:
    channels: posterior
    window: [0.0, 1.0]
    backbone: OpenCLIP
    views:
      image: Original
trainer:
  max_epochs: 1
early_stopping: null
