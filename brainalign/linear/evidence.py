"""How much each of several kernels explains, by the marginal likelihood (MacKay 1992)."""

import torch
from torch import Tensor

_N_STEPS = 30


def kernel_shares(kernels: Tensor, targets: Tensor) -> Tensor:
    """Find the shares (m,) of kernels (m, n, n) under which white targets (n, k) are likeliest.

    Each column of the targets is taken as a draw from N(0, sum(a_j K_j) + a_0 I), about any mean.
    A step multiplies a_j by what K_j explains over what it is expected to explain.
    """
    n_rows, n_columns = targets.shape
    kernels = torch.cat([kernels, torch.eye(n_rows).to(kernels)[None]]).double()
    targets = (targets - targets.mean(0)).double()
    targets = targets / targets.std().clamp_min(1e-12)
    sizes = kernels.new_full((len(kernels),), 0.5 / (len(kernels) - 1))
    sizes[-1] = 0.5
    for _ in range(_N_STEPS):
        # The constant leaves the mean free.
        precision = (torch.tensordot(sizes, kernels, 1) + 100).inverse()
        duals = precision @ targets
        found = torch.tensordot(kernels, duals @ duals.T / n_columns)
        expected = torch.tensordot(kernels, precision)
        sizes = (sizes * (found / expected).nan_to_num(0, 0, 0)).clamp_min(1e-6)
    return sizes[:-1] / sizes[:-1].sum()
