# Grid for HyFI: the semantic view's blur. The values are our choice.
grid:
  data.views.semantic.kernel_size: [11, 21, 31, 41, 51, 61, 71]
  data.views.semantic.decay: [1, 2, 3, 4, 5]
