# Overlay: also log to Weights & Biases.
wandb:
  project: brainalign
