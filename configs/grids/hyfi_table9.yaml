# Grid for HyFI: added to hyfi_table4.yaml, its Table 9, every backbone with every encoder.
grid:
  model.encoder: [ShallowNet, EEGNet, TSConv, EEGProject]
