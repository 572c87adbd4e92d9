# Grid for HyFI: its Table 7, other views at the two ends.
grid:
  views:
    original, fovea blur:
      data.views: {semantic: Original, perceptual: FoveaBlur}
    original, SAM:
      data.views:
        semantic: Original
        perceptual: SegmentColour
    original, noise:
      data.views:
        semantic: Original
        perceptual: {class_path: GaussianNoise, init_args: {std: 76.5}}
    original, low resolution:
      data.views:
        semantic: Original
        perceptual: {class_path: LowResolution, init_args: {size: 32, filter: bicubic}}
    original, Gaussian blur:
      data.views:
        semantic: Original
        perceptual: GaussianBlur
    fovea blur, SAM:
      data.views:
        semantic: FoveaBlur
        perceptual: SegmentColour
    fovea blur, noise:
      data.views:
        semantic: FoveaBlur
        perceptual: {class_path: GaussianNoise, init_args: {std: 76.5}}
    fovea blur, low resolution:
      data.views:
        semantic: FoveaBlur
        perceptual: {class_path: LowResolution, init_args: {size: 32, filter: bicubic}}
    fovea blur, Gaussian blur:
      data.views:
        semantic: FoveaBlur
        perceptual: GaussianBlur
