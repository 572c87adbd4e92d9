# Grid for HyFI: its Table 8, what t is computed from.
grid:
  t from:
    brain: {model.gate_input: brain}
    perceptual: {model.gate_input: perceptual}
    original: {model.gate_input: original, data.views.original: Original}
    semantic: {}
