# Grid for NeuroBridge: each image augmentation alone.
grid:
  view:
    none: {data.views: {image: Original}}
    Gaussian blur: {data.views: {image: {class_path: GaussianBlur, init_args: {kernel_size: 15}}}}
    Gaussian noise: {data.views: {image: GaussianNoise}}
    low resolution: {data.views: {image: LowResolution}}
    mosaic: {data.views: {image: Mosaic}}
    colour jitter: {data.views: {image: ColourJitter}}
    greyscale: {data.views: {image: Greyscale}}
    crop: {data.views: {image: RandomCrop}}
