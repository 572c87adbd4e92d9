"""Fit an encoding model, with each of its settings chosen on held-out training concepts."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import torch
from torch import Tensor

from brainalign.evaluation.probabilities import fit_sharpness
from brainalign.linear.bins import binned
from brainalign.linear.design import Design
from brainalign.linear.readout import N_COMPONENTS, log_likelihood, readout
from brainalign.linear.ridge import Ridge, evenly, whole_groups
from brainalign.linear.training_set import TrainingSet, check_enough

_N_FOLDS, _ENOUGH_HELD_OUT, _MOST_HELD_OUT = 5, 150, 1000
_MOST_IMAGES_FOR_WEIGHTS, _MOST_ROUNDS, _COMPONENTS_FOR_WEIGHTS = 1600, 5, 64
_USUAL_BINS, _MOST_VALUES_FOR_FULL = 32, 2200
_RANKS = (N_COMPONENTS, 64, 32, 16, 8, 4)


@dataclass(frozen=True)
class Observed:
    """Standardised training responses. An image is known by its position here.

    Attributes:
        images: The rows of the `Design` that were shown (images,).
        concepts: Of each image (images,).
        means: The mean response to each (images, n_chans, bins).
        rows: One response to each, as noisy as a query of one subject (images, n_chans, bins).
    """

    images: Tensor
    concepts: Tensor
    means: Tensor
    rows: Tensor


def observe(train: TrainingSet, subjects: list[int], bin_width: int) -> tuple[Observed, Tensor]:
    """Collect some subjects' responses, and the factors (n_chans, 1) that standardise them."""
    shown = train.images[torch.isin(train.subjects, torch.tensor(subjects))]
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
    return Observed(images, train.concepts[images], means, rows), factors


@dataclass(frozen=True)
class Settings:
    """A candidate fit. `bin_width` counts `Observed`'s bins, and the penalty is a factor."""

    bin_width: int
    full_share: float = 0.0
    penalty_factor: float = 1.0
    rank: int = N_COMPONENTS


@dataclass(frozen=True)
class Solution:
    """A fit in which `design.rows @ weights + offset` predicts `binned(response) @ readout`."""

    design: Design
    settings: Settings
    readout: Tensor
    weights: Tensor
    offset: Tensor
    sharpness: float
    rounds: int


class _Fit:
    """Ridge from `inputs` (images, d) on some images. `solve` leaves their `components`."""

    def __init__(self, inputs: Tensor, observed: Observed, fitted: Tensor) -> None:
        self.ridge = Ridge(inputs, observed.concepts[fitted])
        self._means, self._rows = observed.means[fitted], observed.rows[fitted[self.ridge.judged]]
        self.penalty = self.ridge.best_penalty(
            binned(self._means, usual_width(observed)).flatten(1)
        )

    @cached_property
    def _rotated(self) -> Tensor:
        return self.ridge.rotated(self._means.flatten(1)).view(-1, *self._means.shape[1:])

    def solve(self, settings: Settings) -> tuple[Tensor, Tensor, Tensor]:
        """The readout, the weights (d, components) and the offset (components,)."""
        width, penalty = settings.bin_width, self.penalty * settings.penalty_factor
        means, rows = binned(self._means, width).flatten(1), binned(self._rows, width)
        rotated = binned(self._rotated, width).flatten(1)
        predicted = self.ridge.left_out(means, penalty, rotated).view_as(rows)
        axes = readout(predicted, rows - predicted, settings.full_share)
        self.components = means @ axes
        weights = self.ridge.weights(self.components, penalty)
        weights[:, settings.rank :] = 0
        return axes, weights, self.components.mean(0) - self.ridge.mean @ weights


class _Fold:
    """A fit, and the images that it has not seen."""

    def __init__(self, fit: _Fit, inputs: Tensor, rows: Tensor) -> None:
        self.fit, self._inputs, self._rows = fit, inputs, rows

    def judge(self, settings: Settings) -> list[tuple[float, float]]:
        """Return each rank's best sharpness, and its loss on the held-out images."""
        axes, weights, _ = self.fit.solve(settings)
        observed = binned(self._rows, settings.bin_width).flatten(1) @ axes
        observed -= self.fit.components.mean(0)
        predicted = (self._inputs - self.fit.ridge.mean) @ weights
        kept = torch.arange(N_COMPONENTS, device=predicted.device)
        scores = (log_likelihood(observed, predicted * (kept < rank)) for rank in _RANKS)
        return [fit_sharpness(of_rank.cpu(), torch.arange(len(of_rank))) for of_rank in scores]


def solve(design: Design, observed: Observed) -> Solution:
    splits = _splits(observed.concepts)
    design, rounds, folds = _weigh(design, observed, splits)
    inputs, axes = design.reduced(observed.images)
    if len(splits[0][0]) > _MOST_IMAGES_FOR_WEIGHTS:
        folds = [
            _Fold(_Fit(inputs[fitted], observed, fitted), inputs[held], observed.rows[held])
            for fitted, held in splits
        ]
    settings, sharpness = _choose(folds, observed)
    del folds
    final = _Fit(inputs, observed, torch.arange(len(inputs)))
    to_components, weights, offset = final.solve(settings)
    weights = weights if axes is None else axes @ weights
    return Solution(design, settings, to_components, weights, offset, sharpness, rounds)


def usual_width(observed: Observed) -> int:
    return 2 ** ((observed.means.shape[-1] - 1) // _USUAL_BINS).bit_length()


def _splits(concepts: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The images to fit and to hold out, in as many folds as it takes to judge by."""
    numbers = concepts.unique(return_inverse=True)[1]
    fold_of = torch.randperm(int(numbers.max()) + 1)[numbers] % _N_FOLDS
    splits, count = [], 0
    for fold in range(_N_FOLDS):
        fitted, held = ((fold_of == fold).eq(side).nonzero()[:, 0] for side in (False, True))
        splits.append((fitted, held[evenly(len(held), _MOST_HELD_OUT)]))
        if (count := count + len(held)) >= _ENOUGH_HELD_OUT:
            break
    return splits


def _weigh(
    design: Design, observed: Observed, splits: list[tuple[Tensor, Tensor]]
) -> tuple[Design, int, list[_Fold]]:
    """Reweight the features for as long as that helps. Returns the rounds, and their folds."""
    settings, parts = Settings(usual_width(observed)), []
    for fitted, held in splits:
        some = fitted[whole_groups(observed.concepts[fitted], _MOST_IMAGES_FOR_WEIGHTS)]
        parts.append((some, held, design.rows(observed.images[torch.cat([some, held])])))
    relevance = design.scale.new_ones(len(splits), len(design.scale))
    best: tuple[Design, int, list[_Fold]] = design, 0, []
    least = torch.inf
    for rounds in range(_MOST_ROUNDS + 1):
        folds = []
        for factors, (some, held, rows) in zip(relevance, parts, strict=True):
            inputs, unseen = (rows * factors).split([len(some), len(held)])
            folds.append(_Fold(_Fit(inputs, observed, some), unseen, observed.rows[held]))
        losses = torch.tensor([fold.judge(settings) for fold in folds])[..., 1].mean(0)
        if rounds and not losses.min() < least:
            break
        scale = design.scale * relevance.log().mean(0).exp()
        best, least = (replace(design, scale=scale), rounds, folds), losses.min().item()
        if rounds == _MOST_ROUNDS:
            break
        count = min(_RANKS[losses.argmin()], _COMPONENTS_FOR_WEIGHTS)
        for factors, fit in zip(relevance, (fold.fit for fold in folds), strict=True):
            factors *= design.relevance(fit.ridge, fit.components[:, :count], fit.penalty)
    return best


def _choose(folds: list[_Fold], observed: Observed) -> tuple[Settings, float]:
    """Choose one setting after another, each with its best rank, and return the sharpness too."""
    results: dict[Settings, tuple[float, float]] = {}

    def best_with(candidates: list[Settings]) -> Settings:
        for settings in candidates:
            by_fold = [fold.judge(replace(settings, rank=N_COMPONENTS)) for fold in folds]
            for rank, pairs in zip(_RANKS, zip(*by_fold, strict=True), strict=True):
                sharpness, loss = map(fmean, zip(*pairs, strict=True))
                results[replace(settings, rank=rank)] = loss, sharpness
        return min(results, key=results.__getitem__)

    n_chans, n_bins = observed.means.shape[1:]
    best = best_with([Settings(2**power) for power in range((n_bins - 1).bit_length() + 1)])
    if n_bins > best.bin_width and n_chans * n_bins / best.bin_width <= _MOST_VALUES_FOR_FULL:
        best = best_with([replace(best, full_share=share) for share in (0.2, 0.5, 0.8)])
    best = best_with([replace(best, penalty_factor=factor) for factor in (0.1, 0.3, 3)])
    return best, results[best][1]
