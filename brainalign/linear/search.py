"""Fit an encoding model, with each of its settings chosen on held-out training concepts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from brainalign.evaluation.probabilities import fit_sharpness, least_log_loss
from brainalign.linear.bins import binned
from brainalign.linear.design import Design
from brainalign.linear.likelihood import Misses, anchors, log_likelihood, precisions
from brainalign.linear.observed import Observed
from brainalign.linear.readout import N_COMPONENTS, readout
from brainalign.linear.ridge import Ridge, evenly, whole_groups

_N_FOLDS, _ENOUGH_HELD_OUT, _MOST_HELD_OUT = 5, 150, 1000
_MOST_IMAGES_FOR_WEIGHTS, _MOST_ROUNDS, _COMPONENTS_FOR_WEIGHTS = 1600, 5, 64
_USUAL_BINS, _MOST_VALUES_FOR_FULL = 32, 2200
_NOISIER_QUERIES, _MOST_DISTRACTORS = 1000, 100
# By how much a setting must raise the held-out images' log-probability, in nats.
_CLEAR_GAIN = 2.0
_RANKS = (N_COMPONENTS, 64, 32, 16, 8, 4)
_FULL_SHARES = 0.2, 0.5, 0.8


@dataclass(frozen=True)
class Settings:
    """A candidate fit. `bin_width` counts `Observed`'s bins, and the penalty is a factor."""

    bin_width: int
    full_share: float = 0.0
    penalty_factor: float = 1.0
    rank: int = N_COMPONENTS


@dataclass(frozen=True)
class Solution:
    """A fit in which `design.rows @ weights + offset` predicts `binned(response) @ readout`.

    Attributes:
        noise_shares: How much of each component's miss (components,) is the trials' noise.
        sharpness: The factors that make log-probabilities of `log_likelihood`, at each of
            `anchors`.
        n_held_out: The number of images that those were fitted on.
        information: By how many nats it identified those better than chance does, in all.
        left_out: Each training image's components (images, components), as a fit without its
            concept predicts them.
    """

    design: Design
    settings: Settings
    readout: Tensor
    weights: Tensor
    offset: Tensor
    noise_shares: Tensor
    sharpness: list[float]
    n_held_out: int
    information: float
    rounds: int
    left_out: Tensor


class _Fit:
    """Ridge from `inputs` (images, d) on some images. `read_out` leaves their `components`."""

    def __init__(self, inputs: Tensor, observed: Observed, fitted: Tensor) -> None:
        self._observed = observed
        self.ridge = Ridge(inputs, observed.concepts[fitted])
        self._judged = fitted[self.ridge.judged]
        self._means, self._rows = observed.unexpected(fitted), observed.rows[self._judged]
        self.penalty = self.ridge.best_penalty(
            binned(self._means, usual_width(observed)).flatten(1)
        )

    @cached_property
    def _rotated(self) -> Tensor:
        return self.ridge.rotated(self._means.flatten(1)).view(-1, *self._means.shape[1:])

    def penalty_for(self, settings: Settings) -> float:
        return self.penalty * settings.penalty_factor

    def read_out(self, settings: Settings) -> Tensor:
        """Find the readout (values, components) from the left-out predictions."""
        width, penalty = settings.bin_width, self.penalty_for(settings)
        means, rows = binned(self._means, width).flatten(1), binned(self._rows, width)
        rotated = binned(self._rotated, width).flatten(1)
        predicted = self.ridge.left_out(means, penalty, rotated).view_as(rows)
        expected, prior = self._observed.expected, self._observed.prior
        if expected is not None:
            predicted += binned(expected[self._judged], width)
        prior = prior and prior.binned(width)
        axes = readout(predicted, rows - predicted, settings.full_share, prior)
        self.components = means @ axes
        self._left_out = rows, predicted
        return axes

    def left_out(self, settings: Settings, axes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latest readout's rows (n, k) about their mean, and left-out predictions."""
        mean = self.components.mean(0)
        observed, predicted = (rows.flatten(1) @ axes - mean for rows in self._left_out)
        predicted[:, settings.rank :] = 0
        return observed, predicted

    def misses(self, settings: Settings, axes: Tensor) -> tuple[Misses, Tensor]:
        """Measure the latest readout's misses, and return samples (n, k) of a trial's noise."""
        observed, predicted = self.left_out(settings, axes)
        assert self._observed.noise is not None
        noise = binned(self._observed.noise, settings.bin_width).flatten(1) @ axes
        variances = (
            (observed - predicted).var(0),
            noise.square().mean(0) / self._observed.trials_in_row,
        )
        uncertainty = (2 / len(observed) + 2 / len(noise)) ** 0.5
        return Misses(*variances, predicted.var(0), uncertainty), noise


class _Fold:
    """A fit, and the images that it has not seen."""

    def __init__(self, fit: _Fit, inputs: Tensor, observed: Observed, held: Tensor) -> None:
        self.fit, self.held, self._observed = fit, held, observed
        self._products = fit.ridge.products_with(inputs)
        self._losses: dict[Settings, list[float]] = {}

    def judge(self, settings: Settings) -> list[float]:
        """Return each rank's loss on the held-out images, at its best sharpness."""
        axes, predicted = self.predict(settings)
        observed = self.components(self._observed.rows, settings, axes)
        kept = torch.arange(N_COMPONENTS, device=predicted.device)
        scores = (log_likelihood(observed, predicted * (kept < rank)) for rank in _RANKS)
        self._losses[settings] = [
            least_log_loss(of_rank.cpu(), torch.arange(len(of_rank))) for of_rank in scores
        ]
        return self._losses[settings]

    def information(self, settings: Settings) -> float:
        """Return by how many nats the held-out images are identified better than by chance."""
        if (at_any_rank := replace(settings, rank=N_COMPONENTS)) not in self._losses:
            self.judge(at_any_rank)
        loss = self._losses[at_any_rank][_RANKS.index(settings.rank)]
        return len(self.held) * (math.log(len(self.held)) - loss)

    def predict(self, settings: Settings) -> tuple[Tensor, Tensor]:
        """Return the readout, and the held-out images' predictions (images, components)."""
        fit, axes = self.fit, self.fit.read_out(settings)
        predicted = fit.ridge.predicted(self._products, fit.components, fit.penalty_for(settings))
        predicted[:, settings.rank :] = 0
        return axes, predicted + _expected_components(self._observed, self.held, settings, axes)

    def components(self, responses: Tensor, settings: Settings, axes: Tensor) -> Tensor:
        """Read out the held-out ones among all images' responses, about the training mean."""
        values = binned(responses[self.held], settings.bin_width).flatten(1)
        return values @ axes - self.fit.components.mean(0)


def solve(design: Design, observed: Observed, learns_relevance: bool = True) -> Solution:
    """Choose the settings on held-out concepts, and then fit all the images."""
    splits = _splits(observed.concepts)
    design, rounds, folds = _weigh(
        design, observed, splits, _MOST_ROUNDS if learns_relevance else 0
    )
    inputs, axes = design.reduced(observed.images)
    if len(splits[0][0]) > _MOST_IMAGES_FOR_WEIGHTS:
        folds = [
            _Fold(_Fit(inputs[fitted], observed, fitted), inputs[held], observed, held)
            for fitted, held in splits
        ]
    settings = (_choose_cautiously if observed.prior else _choose)(folds, observed)
    optimism, sharpness = _calibrate(folds, observed, settings)
    n_held_out = sum(len(fold.held) for fold in folds)
    information = sum(fold.information(settings) for fold in folds)
    del folds
    final = _Fit(inputs, observed, torch.arange(len(inputs)))
    to_components, penalty = final.read_out(settings), final.penalty_for(settings)
    weights = final.ridge.weights(final.components, penalty)
    weights[:, settings.rank :] = 0
    offset = final.components.mean(0) - final.ridge.mean @ weights
    weights = weights if axes is None else axes @ weights
    shares = torch.zeros_like(offset)
    if observed.noise is not None:
        shares = final.misses(settings, to_components)[0].noise_shares(optimism)
    left_out = final.ridge.all_left_out(final.components, penalty)
    left_out += _expected_components(observed, torch.arange(len(inputs)), settings, to_components)
    return Solution(
        design=design,
        settings=settings,
        readout=to_components,
        weights=weights,
        offset=offset,
        noise_shares=shares,
        sharpness=sharpness,
        n_held_out=n_held_out,
        information=information,
        rounds=rounds,
        left_out=left_out,
    )


def _expected_components(
    observed: Observed, images: Tensor, settings: Settings, axes: Tensor
) -> Tensor:
    """Read out what lenders' time courses predict for some images, as (images, components)."""
    if observed.expected is None:
        return axes.new_zeros(len(images), N_COMPONENTS)
    components = binned(observed.expected[images], settings.bin_width).flatten(1) @ axes
    components[:, settings.rank :] = 0
    return components


def usual_width(observed: Observed) -> int:
    return 2 ** ((observed.means.shape[-1] - 1) // _USUAL_BINS).bit_length()


def _bin_widths(n_bins: int) -> list[int]:
    return [2**power for power in range((n_bins - 1).bit_length() + 1)]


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
    design: Design, observed: Observed, splits: list[tuple[Tensor, Tensor]], most_rounds: int
) -> tuple[Design, int, list[_Fold]]:
    """Reweight the features for as long as that helps. Returns the rounds, and their folds."""
    settings, parts = Settings(usual_width(observed)), []
    for fitted, held in splits:
        some = fitted[whole_groups(observed.concepts[fitted], _MOST_IMAGES_FOR_WEIGHTS)]
        parts.append((some, held, design.rows(observed.images[torch.cat([some, held])])))
    relevance = design.scale.new_ones(len(splits), len(design.scale))
    best: tuple[Design, int, list[_Fold]] = design, 0, []
    least = torch.inf
    for rounds in range(most_rounds + 1):
        folds = []
        for factors, (some, held, rows) in zip(relevance, parts, strict=True):
            inputs, unseen = (rows * factors).split([len(some), len(held)])
            folds.append(_Fold(_Fit(inputs, observed, some), unseen, observed, held))
        losses = torch.tensor([fold.judge(settings) for fold in folds]).mean(0)
        if rounds and not losses.min() < least:
            break
        scale = design.scale * relevance.log().mean(0).exp()
        best, least = (replace(design, scale=scale), rounds, folds), losses.min().item()
        if rounds == most_rounds:
            break
        count = min(_RANKS[losses.argmin()], _COMPONENTS_FOR_WEIGHTS)
        for factors, fit in zip(relevance, (fold.fit for fold in folds), strict=True):
            factors *= design.relevance(fit.ridge, fit.components[:, :count], fit.penalty)
    return best


def _choose(folds: list[_Fold], observed: Observed) -> Settings:
    """Choose one setting after another, each with its best rank."""
    losses: dict[Settings, float] = {}

    def best_with(candidates: list[Settings]) -> Settings:
        for settings in candidates:
            by_fold = [fold.judge(replace(settings, rank=N_COMPONENTS)) for fold in folds]
            for rank, of_rank in zip(_RANKS, zip(*by_fold, strict=True), strict=True):
                losses[replace(settings, rank=rank)] = fmean(of_rank)
        return min(losses, key=losses.__getitem__)

    n_chans, n_bins = observed.means.shape[1:]
    best = best_with([Settings(width) for width in _bin_widths(n_bins)])
    if _may_be_full(best, n_chans, n_bins):
        best = best_with([replace(best, full_share=share) for share in _FULL_SHARES])
    return best_with([replace(best, penalty_factor=factor) for factor in (0.1, 0.3, 3)])


def _choose_cautiously(folds: list[_Fold], observed: Observed) -> Settings:
    """Start from the usual settings, and change one only where held-out images clearly favour it.

    Borrowing is for few images, and among many candidates those would pick one by chance.
    """

    def information(settings: Settings) -> float:
        return sum(fold.information(settings) for fold in folds)

    def changed(start: Settings, name: str, *directions: Sequence[Any]) -> Settings:
        """Go through each direction's values for as long as they improve on the one before."""
        best = start
        for values in directions:
            last = start
            for other in (replace(start, **{name: value}) for value in values):
                if information(other) <= information(last):
                    break
                last = other
            best = max(best, last, key=information)
        return best if information(best) > information(start) + _CLEAR_GAIN else start

    def with_best_rank(start: Settings) -> Settings:
        return changed(start, "rank", *([rank] for rank in _RANKS))

    n_chans, n_bins = observed.means.shape[1:]
    usual, widths = usual_width(observed), _bin_widths(n_bins)
    place = widths.index(usual)
    # The rank comes first too, or else the others would be chosen to make up for it.
    best = with_best_rank(Settings(usual))
    best = changed(best, "bin_width", widths[place + 1 :], widths[:place][::-1])
    if _may_be_full(best, n_chans, n_bins):
        best = changed(best, "full_share", _FULL_SHARES)
    return with_best_rank(changed(best, "penalty_factor", (0.3, 0.1), (3, 30)))


def _may_be_full(settings: Settings, n_chans: int, n_bins: int) -> bool:
    """Tell whether a share of the full covariance could add anything, and can be afforded."""
    width = settings.bin_width
    return n_bins > width and n_chans * n_bins / width <= _MOST_VALUES_FOR_FULL


def _calibrate(
    folds: list[_Fold], observed: Observed, settings: Settings
) -> tuple[float, list[float]]:
    """Return the `optimism` of `Misses`, and a `Solution`'s sharpness, from held-out images."""
    usual, optimisms = observed.trials_in_row, []
    counts = [usual] if observed.noise is None else anchors(usual)
    galleries: dict[float, list[tuple[Tensor, Tensor]]] = {count: [] for count in counts}
    for fold in folds:
        axes, predicted = fold.predict(settings)
        rows = fold.components(observed.rows, settings, axes)
        # The other images fill the gallery up, since a small one would seldom show a mistake.
        others = fold.fit.left_out(settings, axes)[1]
        gallery = torch.cat([predicted, others[evenly(len(others), _MOST_DISTRACTORS)]])
        targets = torch.arange(len(rows))
        galleries[usual].append((log_likelihood(rows, gallery).cpu(), targets))
        if observed.noise is None:
            continue
        misses, noise = fold.fit.misses(settings, axes)
        optimisms.append(float((rows - predicted).square().mean(0).sum() / misses.whole.sum()))
        shares = misses.noise_shares(optimisms[-1])
        targets = targets.repeat(-(-_NOISIER_QUERIES // len(folds) // len(rows)))
        for count in sorted(galleries.keys() - {usual}):
            # Other trials' noise makes a held-out row as noisy as the mean of fewer trials.
            added = noise[torch.randint(len(noise), targets.shape)]
            queries = rows[targets] + added * (1 / count - 1 / usual) ** 0.5
            weights = precisions(shares, usual, rows.new_full((len(queries),), count))
            galleries[count].append((log_likelihood(queries, gallery, weights).cpu(), targets))
    n_images = sum(len(fold.held) for fold in folds)
    sharpness = {count: fit_sharpness(scored, n_images) for count, scored in galleries.items()}
    by_anchor = [sharpness.get(count, sharpness[usual]) for count in anchors(usual)]
    return fmean(optimisms or [1.0]), by_anchor
