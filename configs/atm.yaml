# ATM-S on THINGS-EEG2 within subject, as its authors' first script trains it, with the last epoch.
model:
  class_path: EuclideanAlignment
  init_args:
    encoder:
      class_path: ATM
      init_args:
        token_per_subject: false
    view: image
    image_projector: Identity
    loss:
      class_path: InfoNCE
      init_args:
        scale: 2.65926004  # ln(1 / 0.07)
        learn_scale: true
    terms:
      - class_path: ViewContrast
        init_args:
          view: text
          projector: Identity
          weight: 0.01010101  # 0.01 to the images' 0.99
    learning_rate: 3.0e-4
    weight_decay: 0.01
data:
  class_path: ThingsEEG2
  init_args:
    window: [0.0, 1.0]
    train_repetitions: 1
    batch_size: 64
    drop_last: true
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
          template: This picture is {concept}
trainer:
  max_epochs: 40
