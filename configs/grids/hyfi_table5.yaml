# Grid for HyFI: its Table 5, each brain encoder without and with HyFI.
grid:
  method:
    base: {config: euclidean.yaml}
    HyFI: {}
  model.encoder: [ShallowNet, EEGNet, TSConv, EEGProject]
