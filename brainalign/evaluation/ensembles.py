"""Several models' scores as one. Nothing here sees which test image is the true one."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from brainalign.evaluation.probabilities import log_loss


def standardised(members: Sequence[np.ndarray]) -> Tensor:
    """Scores (queries, gallery) to (queries, gallery, members), each query's on one scale."""
    scores = torch.from_numpy(np.stack(members, -1)).double()
    spread, mean = torch.std_mean(scores, 1, keepdim=True)
    return ((scores - mean) / spread).nan_to_num(0, 0, 0)


def fit_weights(scores: Tensor, targets: Tensor) -> np.ndarray:
    """The shares (members,) under which `standardised` scores best identify their targets."""
    from scipy.optimize import minimize

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(values, requires_grad=True)
        # Members that are nearly alike, as seeds are, would otherwise get arbitrary shares.
        loss = log_loss(scores @ weights, targets) + weights.square().sum() / (2 * len(targets))
        return loss.item(), torch.autograd.grad(loss, weights)[0].numpy()

    start = np.ones(scores.shape[-1])
    found = minimize(loss_and_gradient, start, jac=True, bounds=[(0, None)] * len(start)).x
    return found / found.sum() if found.any() else start / len(start)
