# Grid for NeuroBridge: the batch size. The values are our choice.
grid:
  data.batch_size: [32, 64, 128, 256, 512, 1024, 2048]
