# Five draws of a calibration curve's training images, for data that come with their own split.
grid:
  data.split_seed: [0, 1, 2, 3, 4]
