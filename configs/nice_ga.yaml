# NICE-GA on THINGS-EEG2 within subject: NICE behind graph attention between the channels.
extends: nice.yaml
model:
  init_args:
    front: [GraphAttention]
