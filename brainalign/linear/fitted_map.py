"""What an encoding model keeps of a fit, and scores with."""

import torch
from torch import Tensor, nn

from brainalign.linear.bins import binned
from brainalign.linear.blending import Blend
from brainalign.linear.likelihood import N_ANCHORS, log_likelihood, precisions, sharpness_at
from brainalign.linear.readout import N_COMPONENTS
from brainalign.linear.search import Solution


class FittedMap(nn.Module):
    """One fitted map, from responses to components and from features to their predictions.

    `usual_trials` is what a training row averages, and the rest is as in `Solution`.
    """

    readout: Tensor
    mean: Tensor
    weights: Tensor
    offset: Tensor
    noise_shares: Tensor
    usual_trials: Tensor
    sharpness: Tensor

    def __init__(self, n_values: int, n_features: int) -> None:
        super().__init__()
        self.register_buffer("readout", torch.zeros(n_values, N_COMPONENTS))
        self.register_buffer("mean", torch.zeros(n_features))
        self.register_buffer("weights", torch.zeros(n_features, N_COMPONENTS))
        self.register_buffer("offset", torch.zeros(N_COMPONENTS))
        self.register_buffer("noise_shares", torch.zeros(N_COMPONENTS))
        self.register_buffer("usual_trials", torch.ones(()))
        self.register_buffer("sharpness", torch.ones(N_ANCHORS))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) @ self.weights + self.offset

    def score(self, observed: Tensor, predicted: Tensor, repetitions: Tensor | None) -> Tensor:
        """Score components (n, k), which average so many trials (n,), against predictions."""
        if repetitions is None or not self.noise_shares.any():
            return self.sharpness[-1] * log_likelihood(observed, predicted)
        weights = precisions(self.noise_shares, self.usual_trials, repetitions)
        sharpness = sharpness_at(repetitions, self.usual_trials, self.sharpness)
        # About the mean prediction, the squares in a distance cancel least.
        centre = self.offset
        return sharpness[:, None] * log_likelihood(observed - centre, predicted - centre, weights)

    def take(self, solution: Solution, factors: Tensor, usual_trials: float) -> None:
        """Store a solution, with the binning and the factors (n_chans, 1) in its readout."""
        n_bins = len(self.readout) // len(factors)
        binning = binned(torch.eye(n_bins).to(factors)[None], solution.settings.bin_width)[0]
        readout = binning @ solution.readout.view(len(factors), -1, N_COMPONENTS)
        self.readout.copy_((factors[..., None] * readout).flatten(0, 1))
        self.mean.copy_(solution.design.mean)
        self.weights.copy_(solution.design.scale[:, None] * solution.weights)
        self.offset.copy_(solution.offset)
        self.noise_shares.copy_(solution.noise_shares)
        self.usual_trials.fill_(usual_trials)
        self.sharpness.copy_(torch.tensor(solution.sharpness))

    def blend_in(self, blend: Blend) -> None:
        """Have a lender's components take the place of the last, least predictable ones."""
        last = slice(N_COMPONENTS - len(blend.offset), None)
        self.noise_shares[last] = self.noise_shares[self.readout.any(0)].mean().nan_to_num()
        self.readout[:, last], self.weights[:, last] = blend.readout, blend.weights
        self.offset[last] = blend.offset
