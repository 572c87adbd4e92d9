# Grid for HyFI: its Table 3, with and without interpolation and hyperbolic space.
grid:
  method:
    Euclidean: {config: euclidean.yaml}
    hyperbolic: {config: hyperbolic.yaml}
    Euclidean interpolated: {config: spherical.yaml}
    HyFI: {}
