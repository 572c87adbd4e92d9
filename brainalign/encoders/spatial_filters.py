"""The encoder of multi-blur."""

from torch import Tensor, nn

from brainalign._utils.layers import Dropout, FastLinear
from brainalign.encoders.base import Encoder
from brainalign.errors import check_range
from brainalign.registry import register
from brainalign.spec import DataSpec


@register
class SpatialFilters(Encoder):
    """A few mixes of the channels, one MLP over time that they share, and a linear layer.

    Args:
        n_filters: The mixes.
        non_negative: Use the absolute values of their weights.
        batch_norm: Normalise each mix.
        width: The MLP's two layers.
        dropouts: After each of them.
    """

    tunable = True

    def __init__(
        self,
        spec: DataSpec,
        n_filters: int = 25,
        non_negative: bool = True,
        batch_norm: bool = True,
        width: int = 200,
        dropouts: tuple[float, float] = (0.25, 0.65),
    ) -> None:
        super().__init__()
        check_range("SpatialFilters: n_filters and width", min(n_filters, width), 1, 10**6)
        self.filters = _ChannelMixes(spec.n_chans, n_filters, non_negative)
        self.norm = nn.BatchNorm1d(n_filters) if batch_norm else nn.Identity()
        self.over_time = nn.Sequential(
            *(FastLinear(spec.n_times, width), nn.ELU(), Dropout(dropouts[0])),
            *(FastLinear(width, width), nn.ELU(), Dropout(dropouts[1])),
        )
        self.output = FastLinear(n_filters * width, spec.embed_dim)

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        mixes = self.norm(self.filters(signals))
        return self.output(self.over_time(mixes.flatten(0, 1)).view(len(signals), -1))


class _ChannelMixes(nn.Linear):
    def __init__(self, n_chans: int, n_mixes: int, non_negative: bool) -> None:
        super().__init__(n_chans, n_mixes, bias=False)
        self.non_negative = non_negative

    def forward(self, signals: Tensor) -> Tensor:
        """(batch, n_chans, n_times) to (batch, n_mixes, n_times)."""
        return (self.weight.abs() if self.non_negative else self.weight) @ signals
