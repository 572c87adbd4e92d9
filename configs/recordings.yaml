# Overlay: a lab's own data under --data.root, on all data channels and the whole epoch.
data:
  class_path: Recordings
  prior_init_args: keep
  init_args:
    channels: null
    window: null
