# Overlay: HyFI's ablation with one view and cosine ranking.
model:
  class_path: EuclideanAlignment
  prior_init_args: keep
  init_args:
    normalize_features: false
    loss:
      init_args:
        scale: 4.61512052  # softplus(ln 100)
        learn_scale: true
data:
  init_args:
    views:
      semantic: FoveaBlur
