# Two teachers (DTHA) on THINGS-MEG with one subject left out, with multi-blur's encoder.
# DTHA has no code. Our choice: the loss's scale, the batches, the window and DINOv2's mixer and
# adapter are as in multi-blur, and the schedule is as within subject.
extends: two_teacher_meg.yaml
data:
  init_args:
    protocol: loso
