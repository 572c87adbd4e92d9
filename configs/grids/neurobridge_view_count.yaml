# Grid for NeuroBridge: how many views are averaged. Their order is our choice.
grid:
  views:
    1:
      data.views.image.views: [&blur {class_path: GaussianBlur, init_args: {kernel_size: 15}}]
    2:
      data.views.image.views: [*blur, GaussianNoise]
    3:
      data.views.image.views: [*blur, GaussianNoise, LowResolution]
    4:
      data.views.image.views: [*blur, GaussianNoise, LowResolution, Mosaic]
    5:
      data.views.image.views: [*blur, GaussianNoise, LowResolution, Mosaic, ColourJitter]
    6:
      data.views.image.views: [*blur, GaussianNoise, LowResolution, Mosaic, ColourJitter, Greyscale]
    7:
      data.views.image.views: [*blur, GaussianNoise, LowResolution, Mosaic, ColourJitter, Greyscale, RandomCrop]
