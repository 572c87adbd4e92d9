# Grid: the methods that the manual compares on recordings from monkey V4. Give hyfi.yaml first.
grid:
  method:
    Euclidean: {config: euclidean.yaml}
    hyperbolic: {config: hyperbolic.yaml}
    Euclidean interpolated: {config: spherical.yaml}
    HyFI: {}
    NeuroBridge: {config: neurobridge.yaml}
    UBP: {config: ubp.yaml}
    multi-blur: {config: multiblur.yaml}
    ridge: {config: ridge.yaml}
    encoding model: {config: encoding.yaml}
