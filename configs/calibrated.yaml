# Overlay: score each subject's test queries together. The result is transductive.
model:
  init_args:
    calibration: CSLS
