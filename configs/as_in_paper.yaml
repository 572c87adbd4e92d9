# Overlay: HyFI as its paper states it, where that differs from its authors' code.
model:
  init_args:
    normalize_semantic: false
    gate_bias: false
    semantic_projector:
      class_path: Linear
      init_args:
        bias: false
    perceptual_projector:
      class_path: Linear
      init_args:
        bias: false
    geometry:
      init_args:
        loss_curvature: null
    loss:
      init_args:
        positive_in_denominator: false
data:
  init_args:
    views:
      semantic:
        class_path: FoveaBlur
        init_args:
          peak: 1.0
      perceptual: GaussianBlur
