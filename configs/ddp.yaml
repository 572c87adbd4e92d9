# Overlay: one fit on all the machine's GPUs. --data.batch_size stays the size of the whole batch.
trainer:
  strategy: ddp
  devices: auto
