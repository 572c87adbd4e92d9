# Overlay: Alljoined-1.6M, from its authors' preprocessed files.
data:
  class_path: Alljoined
  prior_init_args: keep
