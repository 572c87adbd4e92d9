# Grid for HyFI: the perceptual view's blur. The values are our choice.
grid:
  data.views.perceptual.kernel_size: [11, 21, 31, 41, 51, 61, 71]
