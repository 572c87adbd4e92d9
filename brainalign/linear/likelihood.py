"""How likely a response is under a prediction, for the mean of any number of trials.

A response misses its prediction for two reasons. The noise of a trial falls away as trials are
averaged. The error of the prediction does not, however many there are.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

N_ANCHORS = 4
# However noisy the trials, the prediction's error is not taken for less than this share of a miss.
_LEAST_ERROR_SHARE = 0.003


def log_likelihood(observed: Tensor, predicted: Tensor, weights: Tensor | None = None) -> Tensor:
    """Score components (n, k) against predictions (m, k) as (n, m), up to a factor.

    It is the Gaussian likelihood with the overall size of the misses integrated out, so that a
    noisier trial is less sure by itself. `weights` (n, k) are the components' precisions.
    """
    if weights is None:
        return -torch.cdist(observed, predicted).clamp_min(1e-6).log()
    weighted = weights * observed
    squares = torch.addmm(weights @ predicted.square().T, weighted, predicted.T, alpha=-2)
    return squares.add_((weighted * observed).sum(1, keepdim=True)).clamp_min_(1e-12).log_() / -2


def precisions(noise_shares: Tensor, usual: float | Tensor, repetitions: Tensor) -> Tensor:
    """Weigh the components (queries, k) for means of so many trials (queries,).

    Args:
        noise_shares: How much of each component's miss (k,) is noise, in a mean of `usual` trials.
            For such a mean the weights are 1.
    """
    return 1 / (1 + noise_shares * (usual / repetitions[:, None] - 1))


def anchors(usual: float) -> list[float]:
    """List the numbers of trials, from 1 to `usual`, for which a model's sharpness is fitted."""
    return [usual ** (step / (N_ANCHORS - 1)) for step in range(N_ANCHORS)]


def sharpness_at(repetitions: Tensor, usual: Tensor, by_anchor: Tensor) -> Tensor:
    """Interpolate the sharpness (queries,) between the `anchors`. Beyond them it stays."""
    places = (repetitions.log() / usual.log()).nan_to_num(1).clamp(0, 1) * (N_ANCHORS - 1)
    below = places.long().clamp_max(N_ANCHORS - 2)
    return by_anchor[below].lerp(by_anchor[below + 1], places - below)


@dataclass(frozen=True)
class Misses:
    """Variances of each component (k,), from the training images.

    Attributes:
        whole: Of a response about its left-out prediction.
        noise: Of the part of that which is the trials' noise.
        predicted: Of the predictions themselves.
        uncertainty: The relative standard error of `noise / whole`.
    """

    whole: Tensor
    noise: Tensor
    predicted: Tensor
    uncertainty: float

    def noise_shares(self, optimism: float) -> Tensor:
        """Estimate the share (k,) of noise in each component's miss.

        The error is a small difference of two uncertain variances. So each component's is drawn
        towards a line through all of them, on which it grows with the variance that is predicted.

        Args:
            optimism: How many times larger the misses are for images that the fit has not seen.
        """
        from scipy.optimize import nnls

        shares = torch.zeros_like(self.whole)
        if not (is_used := self.whole > 0).any():
            return shares
        whole = optimism * self.whole[is_used]
        errors = 1 - self.noise[is_used] / whole
        inputs = torch.stack([self.predicted[is_used] / whole, torch.ones_like(whole)], 1)
        line = inputs @ torch.tensor(nnls(inputs.cpu().numpy(), errors.cpu().numpy())[0]).to(inputs)
        by_chance = (self.uncertainty * (1 - errors)).square()
        real = ((errors - line).square() - by_chance).mean().clamp_min(0)
        errors = line.lerp(errors, (real / (real + by_chance)).nan_to_num(1))
        shares[is_used] = 1 - errors.clamp(_LEAST_ERROR_SHARE, 1)
        return shares
