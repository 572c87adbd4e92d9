"""The factor that keeps vectors near the origin before they are lifted."""

import math

from torch import Tensor

from brainalign.precision import FullPrecisionModule, in_full_precision, scalar_parameter


class Scale(FullPrecisionModule):
    """Learned as a logarithm from width^-0.5, or else fixed at 1."""

    def __init__(self, width: int, learned: bool) -> None:
        super().__init__()
        self.learned = learned
        self.log_value = scalar_parameter(-0.5 * math.log(width) if learned else 0.0, learned)

    @in_full_precision
    def forward(self, vectors: Tensor) -> Tensor:
        return vectors * self.log_value.exp() if self.learned else vectors
