import torch
from torch import Tensor, nn

import brainalign


@brainalign.register
class MyEncoder(brainalign.Encoder):
    def __init__(self, spec: brainalign.DataSpec, width: int = 256) -> None:
        super().__init__()
        self.hidden = nn.Linear(spec.n_chans * spec.n_times, width)
        self.output = nn.Linear(width, spec.embed_dim)

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        """(batch, n_chans, n_times) and (batch,) to (batch, embed_dim)."""
        return self.output(self.hidden(signals.flatten(1)).relu())


@brainalign.register
class CityBlock(brainalign.Geometry):
    def lift(self, vectors: Tensor) -> Tensor:
        return vectors

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """(n, width) and (m, width) to (n, m)."""
        return torch.cdist(x, y, p=1) / x.shape[1]

    def interpolate(self, start: Tensor, end: Tensor, t: Tensor) -> Tensor:
        return torch.lerp(start, end, t)
