# ATM on THINGS-EEG2 within subject. The training settings are ours, not its authors'.
model:
  class_path: EuclideanAlignment
  init_args:
    encoder: ATM
    view: image
    image_projector: Identity
    loss:
      class_path: InfoNCE
      init_args:
        scale: 2.72691869  # softplus(ln(1 / 0.07))
        learn_scale: true
    learning_rate: 3.0e-4
data:
  class_path: ThingsEEG2
  init_args:
    window: [0.0, 1.0]
    batch_size: 1024
    backbone:
      class_path: OpenCLIP
      init_args:
        model: ViT-H-14
        pretrained: laion2b_s32b_b79k
    views:
      image: Original
trainer:
  max_epochs: 50
