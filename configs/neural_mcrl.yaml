# Neural-MCRL on THINGS-EEG2 within subject, as its authors' code runs it. It needs captions.
extends: atm.yaml
model:
  init_args:
    front:
      - class_path: PerSubject
        init_args:
          layer: {class_path: ChannelMix, init_args: {scaled: true}}
      - ATMAttention
      - SpectralGate
      - ResponseNorm
    encoder:
      class_path: TSConv
      init_args:
        pointwise: true
    brain_projector: Noise
data:
  init_args:
    batch_size: 256
    views:
      image: Original
      text:
        class_path: Text
        init_args:
          template: this is a {caption}
