# Overlay: drawn pictures and simulated EEG. Its figures say nothing about real brains.
data:
  class_path: Simulation
  prior_init_args: keep
  init_args:
    window: [0.0, 0.6]
    batch_size: 100
