"""Neural-MCRL's gate on channels and frequency bands."""

import torch
from torch import Tensor, nn

from brainalign._utils.layers import widen
from brainalign.errors import UserError
from brainalign.front_layers.base import FrontLayer
from brainalign.registry import register
from brainalign.spec import DataSpec

# In Hz. A frequency on an edge belongs to both its bands, as in the authors' code.
BANDS = ((0.5, 4), (4, 8), (8, 13), (13, 30), (30, 45))


@register
class SpectralGate(FrontLayer):
    """Weighs channels and bands by their power, and blends the result with its input."""

    tunable = True
    bands: Tensor

    def __init__(self, spec: DataSpec) -> None:
        super().__init__()
        hertz = torch.arange(spec.n_times // 2 + 1, dtype=torch.float64) * spec.sfreq / spec.n_times
        bands = torch.stack([(hertz >= low) & (hertz <= high) for low, high in BANDS])
        if not bands.any():
            raise UserError("SpectralGate: the window holds no frequency from 0.5 to 45 Hz.")
        self.register_buffer("bands", bands.to(torch.get_default_dtype()), persistent=False)
        self.by_channel, self.by_band = (
            nn.Sequential(nn.Linear(size, size), nn.GELU(), nn.Linear(size, size))
            for size in (spec.n_chans, len(BANDS))
        )
        self.norm = nn.LayerNorm(spec.n_times)
        self.blend = nn.Parameter(torch.zeros(()))

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        signals = widen(signals)
        spectrum = torch.view_as_real(torch.fft.rfft(signals))
        power = spectrum.square().sum(-1) @ self.bands.T
        of_channel = self.by_channel(power.mean(2)).sigmoid()
        of_frequency = self.by_band(power.mean(1)).softmax(1) @ self.bands
        gains = of_channel[:, :, None, None] * of_frequency[:, None, :, None]
        gated = torch.fft.irfft(torch.view_as_complex(spectrum * gains), signals.shape[-1])
        return torch.lerp(signals, widen(self.norm(gated)), self.blend.sigmoid())
