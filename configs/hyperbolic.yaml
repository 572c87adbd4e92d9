# Overlay: HyFI's ablation with one view in hyperbolic space.
model:
  class_path: HyperbolicAlignment
  prior_init_args: keep
data:
  init_args:
    views:
      semantic: FoveaBlur
