# VE-SDN on THINGS-EEG2 within subject, in its authors' light form: InfoNCE and prototypes.
model:
  class_path: EuclideanAlignment
  init_args:
    front: [Offset, Transformer]
    encoder: PooledTSConv
    view: image
    brain_projector: &semantic
      class_path: MLP
      init_args:
        width: 512
        activation: gelu
    image_projector: *semantic
    normalize: both
    loss:
      class_path: InfoNCE
      init_args:
        scale: 14.28571429  # 1 / 0.07
        learn_scale: true
    terms:
      - class_path: Prototypes
        init_args:
          weight: 5.0
          first_epoch: -25
    learning_rate: 1.0e-4
    weight_decay: 0.01
data:
  class_path: ThingsEEG2
  init_args:
    window: [0.0, 1.0]
    batch_size: 1024
    drop_last: true
    backbone:
      class_path: OpenCLIP
      init_args:
        model: ViT-H-14
        pretrained: laion2b_s32b_b79k
    views:
      image: Original
trainer:
  max_epochs: 50
