# CognitionCapturer on THINGS-EEG2 within subject, without its depth branch. It needs captions.
model:
  class_path: BranchAlignment
  init_args:
    front:
      - class_path: Transformer
        init_args:
          tokens: times
          positions: true
          feed_forward: 2048
      - TimeMix
    encoder:
      class_path: TSConv
      init_args:
        pointwise: true
        dropout: 0.1
    geometry: Sphere
    lift_brain: false
    learn_brain_scale: false
    views: [image, text]
    image_projector: Identity
    loss:
      class_path: MultiPositiveNCE
      init_args:
        scale: 2.65926004  # ln(1 / 0.07)
    learning_rate: 3.0e-4
    weight_decay: 0.0
data:
  class_path: ThingsEEG2
  init_args:
    window: [0.0, 1.0]
    train_repetitions: 1
    batch_size: 1024
    backbone:
      class_path: OpenCLIP
      init_args:
        model: ViT-H-14
        pretrained: laion2b_s32b_b79k
    views:
      image: Original
      text:
        class_path: Text
        init_args:
          template: "{caption}"
trainer:
  max_epochs: 50
