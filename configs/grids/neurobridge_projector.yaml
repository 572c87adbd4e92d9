# Grid for NeuroBridge: the projector's form and width. The widths are our choice.
grid:
  projector:
    linear: {}
    MLP: {model.brain_projector: MLP, model.image_projector: MLP}
  width:
    128: {model.brain_projector.width: 128, model.image_projector.width: 128}
    256: {model.brain_projector.width: 256, model.image_projector.width: 256}
    512: {model.brain_projector.width: 512, model.image_projector.width: 512}
    1024: {model.brain_projector.width: 1024, model.image_projector.width: 1024}
    2048: {model.brain_projector.width: 2048, model.image_projector.width: 2048}
