# Grid for NeuroBridge: which side has unit length in the loss.
grid:
  model.normalize: [image, brain, both, neither]
