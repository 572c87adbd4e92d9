# Two teachers (DTHA) on THINGS-MEG within subject, with multi-blur's encoder.
# DTHA has no code. Our choice: the loss's scale, the batches, the window and DINOv2's mixer and
# adapter are as in multi-blur.
extends: two_teacher.yaml
model:
  init_args:
    encoder:
      init_args:
        n_filters: 50
        non_negative: false
        batch_norm: false
        width: 150
    mixer:
      init_args:
        pseudo_views: 3
    image_projector:
      init_args:
        hidden: 1024
        dropout_first: true
data:
  class_path: ThingsMEG
  prior_init_args: keep
  init_args:
    whitening: mvnn  # DTHA whitens MEG too. The method is our choice
