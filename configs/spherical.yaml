# Overlay: HyFI's ablation that interpolates on CLIP's sphere.
model:
  init_args:
    geometry: Sphere
    normalize_semantic: false
    lift_brain: false
    learn_brain_scale: false
    loss:
      init_args:
        scale: 4.61512052  # softplus(ln 100)
        learn_scale: true
