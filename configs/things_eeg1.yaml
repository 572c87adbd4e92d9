# Overlay: THINGS-EEG1, on the samples that THINGS-EEG2's files have.
data:
  class_path: ThingsEEG1
  prior_init_args: keep
  init_args:
    window: [0.0, 0.996]
