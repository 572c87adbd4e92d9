"""The training responses as an encoding model is fitted to them: one for each image."""

from dataclasses import dataclass

import torch
from torch import Tensor

from brainalign.linear.bins import binned
from brainalign.linear.readout import ReadoutPrior
from brainalign.linear.training_set import TrainingSet, check_enough

# Fewer samples of a trial's noise would not tell its size well enough.
_FEWEST_NOISE_SAMPLES = 50


@dataclass(frozen=True)
class Observed:
    """Standardised training responses. An image is known by its position here.

    Attributes:
        images: The rows of the `Design` that were shown (images,).
        concepts: Of each image (images,).
        means: The mean response to each (images, n_chans, bins).
        rows: One response to each, as noisy as a query of one subject (images, n_chans, bins).
        trials_in_row: How many trials one of `rows` averages, as the harmonic mean.
        noise: Samples (n, n_chans, bins) of a single trial's noise, if repetitions tell it.
        expected: The part of each mean (images, n_chans, bins) that lenders' time courses predict.
        prior: What lenders tell of the signal and the noise, if the fit borrows.
    """

    images: Tensor
    concepts: Tensor
    means: Tensor
    rows: Tensor
    trials_in_row: float = 1.0
    noise: Tensor | None = None
    expected: Tensor | None = None
    prior: ReadoutPrior | None = None

    def unexpected(self, images: Tensor) -> Tensor:
        """Return some images' means (n, n_chans, bins), less what is `expected` of them."""
        if self.expected is None:
            return self.means[images]
        return self.means[images] - self.expected[images]


def observe(train: TrainingSet, subjects: list[int], bin_width: int) -> tuple[Observed, Tensor]:
    """Collect some subjects' responses, and the factors (n_chans, 1) that standardise them."""
    is_theirs = torch.isin(train.subjects, torch.tensor(subjects))
    shown = train.images[is_theirs]
    images, place, counts = shown.unique(return_inverse=True, return_counts=True)
    check_enough(train.concepts[images])
    # One of each image's rows, drawn evenly from the subjects and the repetitions.
    order = torch.randperm(len(shown))
    order = order[place[order].argsort(stable=True)]
    is_drawn = torch.zeros(len(shown), dtype=torch.bool)
    is_drawn[order[counts.cumsum(0) - 1]] = True
    example = binned(next(train.pieces(subjects))[:1], bin_width)
    means, start = example.new_zeros(len(images), *example.shape[1:]), 0
    rows = means if len(shown) == len(images) else means.clone()
    for signals in train.pieces(subjects):
        piece, start = slice(start, start + len(signals)), start + len(signals)
        signals = binned(signals, bin_width)
        means.index_add_(0, place[piece].to(means.device), signals)
        rows[place[piece][is_drawn[piece]]] = signals[is_drawn[piece]]
    means /= counts.to(means)[:, None, None]
    spread = rows.var(0).mean(1, keepdim=True).sqrt()
    factors = spread.reciprocal().where(spread > 0, 0)
    means *= factors
    if rows is not means:
        rows *= factors

    repetitions = train.repetitions[is_theirs].float()
    in_row, in_mean = 1 / repetitions.reciprocal().mean().item(), place.bincount(repetitions)
    noise = None
    if len(subjects) == 1:
        trials, of_trial = train.single_trials(subjects[0])
        trials = factors * binned(trials, bin_width)
        noise = _noise_in(trials, torch.searchsorted(images, of_trial), means, in_mean)
    return Observed(images, train.concepts[images], means, rows, in_row, noise), factors


def _noise_in(trials: Tensor, images: Tensor, means: Tensor, counts: Tensor) -> Tensor | None:
    """Take their images' `means` of so many `counts` off single trials (n, n_chans, bins)."""
    is_repeated = counts[images] > 1
    if is_repeated.sum() < _FEWEST_NOISE_SAMPLES:
        return None
    images = images[is_repeated]
    # A trial is part of its own mean, which has taken some of its noise along.
    lost = (counts[images] / (counts[images] - 1)).sqrt().to(trials)
    return (trials[is_repeated] - means[images]) * lost[:, None, None]
