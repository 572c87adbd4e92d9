# Grid for NeuroBridge: the temperature. The values are our choice.
# As in the authors' code, the scale is softplus(ln(1 / temperature)).
grid:
  temperature:
    0.01: {model.loss.scale: 4.61512052}
    0.05: {model.loss.scale: 3.04452244}
    0.07: {model.loss.scale: 2.72691869}
    0.1: {model.loss.scale: 2.39789527}
    0.5: {model.loss.scale: 1.09861229}
    1.0: {model.loss.scale: 0.69314718}
