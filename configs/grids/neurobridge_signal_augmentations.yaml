# Grid for NeuroBridge: each signal augmentation alone.
grid:
  augmentation:
    none: {data.augmentations: []}
    smoothing: {data.augmentations: [{class_path: Smoothing, init_args: {once: true}}]}
    time shift: {data.augmentations: [{class_path: TimeShift, init_args: {once: true}}]}
    noise: {data.augmentations: [{class_path: SignalNoise, init_args: {once: true}}]}
    channel dropout: {data.augmentations: [{class_path: ChannelDropout, init_args: {once: true}}]}
