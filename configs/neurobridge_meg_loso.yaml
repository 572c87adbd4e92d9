# NeuroBridge on THINGS-MEG with one subject left out.
extends: neurobridge_meg.yaml
data:
  init_args:
    protocol: loso
