"""Dropout that is cheap on the CPU, where torch draws its mask slowly and on one core."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """Splits each 64-bit draw into four, so its probability is exact to 1 in 65,536."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and values.is_cpu and 0 < self.p < 0.99):
            return super().forward(values)
        draws = torch.empty(values.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        uniform = draws.view(torch.int16)[: values.numel()].view(values.shape)
        kept = uniform >= round((self.p - 0.5) * 2**16)
        return values * kept.to(values.dtype).div_(1 - self.p)
