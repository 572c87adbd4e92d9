# Grid for NeuroBridge: with and without each of its three parts.
grid:
  image prior:
    without: {data.views: {image: Original}}
    with: {}
  EEG prior:
    without: {data.augmentations: []}
    with: {}
  shared projector:
    without: {model.brain_projector: Identity, model.image_projector: Identity}
    with: {}
