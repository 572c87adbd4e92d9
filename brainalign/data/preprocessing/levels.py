"""The usual level and size of a recording's trials, by which a wild trial or another gain shows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import exp, log
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

# So many evenly spread trials are enough to tell a recording's level.
TRIALS_JUDGED = 256
# A trial is wild from this many times the median trial's size on.
_WILD = 3.0
# Trials may depart from training this many times as far as its own stretches of trials did.
_SLACK = 2.0
# Departures this small always pass, in the order of `_departures`. They cost a few points at most.
_HARMLESS = (log(1.25), log(1.25), log(1.25), 0.5)
FLAT = "are flat"
_FEWEST_STRETCHES, _MOST_STRETCHES = 8, 512
_SHORTEST_STRETCH, _N_STRETCHES = 32, 10


@dataclass(frozen=True)
class Moments:
    """Each trial's mean and variance over time, both (trials, channels) in float64."""

    means: Tensor
    variances: Tensor

    @classmethod
    def of(cls, signals: Tensor) -> Self:
        """Measure signals (trials, channels, samples)."""
        means = signals.mean(2, keepdim=True)
        lengths = torch.linalg.vector_norm(signals - means, dim=2, dtype=torch.float64)
        return cls(means[..., 0].double(), lengths.square() / signals.shape[2])

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        pairs = ((part.means, part.variances) for part in parts)
        return cls(*map(torch.cat, zip(*pairs, strict=True)))

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, trials: Any) -> Self:
        return replace(self, means=self.means[trials], variances=self.variances[trials])

    def about(self, centre: Tensor) -> Self:
        """Measure the means from `centre`. A channel of zeros, as a bad one is, stays at zero."""
        is_live = (self.means != 0) | (self.variances != 0)
        return replace(self, means=(self.means - centre) * is_live)

    @property
    def powers(self) -> Tensor:
        return self.variances + self.means.square()


@dataclass(frozen=True)
class Level:
    """What is usual for the trials of a recording, as its trials that are not wild show it.

    Attributes:
        centre: Each channel's mean (channels,).
        power: Its mean square about that (channels,).
        offset_power: The part of that power which lies in the trials' means (channels,).
        median_size: The median of the trials' `sizes`.
        wild_ratio: A trial is wild if it is this many times as large as the median.
        tolerances: How far 1, 2, 4 and so on trials may depart (counts, 4), as in `_departures`.
    """

    centre: Tensor
    power: Tensor
    offset_power: Tensor
    median_size: float = 1.0
    wild_ratio: float = _WILD
    tolerances: Tensor | None = None

    @classmethod
    def of(cls, moments: Moments) -> Self:
        """Estimate it from trials in their order. Up to half of them may be wild."""
        centre = moments.means.median(0).values
        powers = moments.about(centre).powers
        # Not the median, since a neuron may be silent in most trials.
        power = powers.kthvalue(max(1, int(0.9 * len(powers))), 0).values
        level = cls(centre, power.where(power > 0, powers.mean(0)), power)._with_limit(moments)
        for _ in range(2):
            calm = moments[~level.is_wild(moments)]
            centred = calm.about(centre := calm.means.mean(0))
            level = cls(centre, centred.powers.mean(0), centred.means.square().mean(0))
            level = level._with_limit(moments)
        return replace(level, tolerances=level._tolerances(moments))

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        values: dict[str, Any] = {
            name: torch.tensor(value, dtype=torch.float64) if isinstance(value, list) else value
            for name, value in record.items()
        }
        return cls(**values)

    def record(self) -> dict[str, Any]:
        return {
            name: value.tolist() if isinstance(value, Tensor) else value
            for name, value in vars(self).items()
        }

    def sizes(self, moments: Moments) -> Tensor:
        """Return each trial's root mean square (trials,), with each channel at its usual scale."""
        is_live = self.power > 0
        relative = moments.about(self.centre).powers[:, is_live] / self.power[is_live]
        return relative.mean(1).sqrt().nan_to_num()

    def is_wild(self, moments: Moments) -> Tensor:
        return self.sizes(moments) > self.wild_ratio * self.median_size

    def damped(self, signals: Tensor) -> tuple[Tensor, Tensor]:
        """Damp the wild ones among signals (trials, channels, samples), and mark them (trials,).

        A wild trial's weight falls as its variance rises, so the wildest count least.
        """
        sizes, limit = self.sizes(Moments.of(signals)), self.wild_ratio * self.median_size
        if (is_wild := sizes > limit).any():
            weights = (limit / sizes[is_wild]).square().to(signals)[:, None, None]
            centre, signals = self.centre.to(signals)[:, None], signals.clone()
            signals[is_wild] = centre + weights * (signals[is_wild] - centre)
        return signals, is_wild

    def difference(self, moments: Moments, n_images: int, n_averaged: int = 1) -> str:
        """Say how trials differ from the usual ones, as in "are 2 times as large", or nothing.

        Args:
            n_images: How many images they show. Trials of one image share its response.
            n_averaged: How many trials each is the mean of, which may make it smaller.
        """
        assert self.tolerances is not None
        sizes = self.sizes(moments)
        calm = moments[sizes <= self.wild_ratio * sizes.median()].about(self.centre)
        if self.power.any() and not sizes.any():
            return FLAT
        found = self._departures(calm.means.mean(0), calm.powers.mean(0))
        row = min(max(1, min(n_images, len(calm))).bit_length(), len(self.tolerances)) - 1
        averaging = torch.tensor([0, 1, 1, 0]) * log(n_averaged) / 2
        is_larger, is_smaller, is_uneven, is_shifted = found > self.tolerances[row] + averaging
        if is_larger or is_smaller:
            offset = ", or have another offset" if is_larger and is_shifted else ""
            return f"are {exp(found[0]):.3g} times as large{offset}"
        if is_shifted:
            return "have another offset"
        return "have another gain in some channels" if is_uneven else ""

    def step_in_gain(self, moments: Moments, limit: float) -> tuple[slice, float] | None:
        """Find a long stretch of trials that are `limit` times larger or smaller than the others.

        Returns the stretch and its relative size, or None if there is none.
        """
        length = max(_SHORTEST_STRETCH, len(moments) // _N_STRETCHES)
        starts = [*range(0, len(moments) - length, length // 2), len(moments) - length]
        if len(moments) < 2 * length:
            return None
        parts = [moments[start : start + length] for start in starts]
        # Drift moves trials away from the centre, and strong responses spread them about their own
        # mean. Only another gain does both.
        sizes = torch.tensor([[self.sizes(part).median(), self._own_size(part)] for part in parts])
        usual = sizes.median(0).values
        ratios = (sizes / usual.where(usual > 0, sizes.amax(0))).nan_to_num(1)
        worst = int(ratios.log().abs().amin(1).argmax())
        if (ratios[worst].log().abs() < log(limit)).any():
            return None
        return slice(starts[worst], starts[worst] + length), float(ratios[worst, 1])

    def flat_channels(self, moments: Moments) -> Tensor:
        """Mark (channels,) those that varied in training, and do not vary in these trials."""
        is_still = (moments.variances == 0).all(0) & (moments.means == moments.means[:1]).all(0)
        return is_still & (self.power > 0)

    def sparing_responses(self, moments: Moments, images: Sequence[str]) -> Self:
        """Raise the limit if the wild trials come with their images each time, as responses do."""
        sizes, numbers = (
            self.sizes(moments),
            torch.from_numpy(np.unique(images, return_inverse=True)[1]),
        )
        is_wild, counts = self.is_wild(moments), numbers.bincount()
        is_always_wild = (numbers.bincount(is_wild) == counts) & (counts > 1)
        if is_always_wild.sum() < 3 or is_always_wild[numbers].sum() < 0.75 * is_wild.sum():
            return self
        return replace(
            self,
            wild_ratio=2 * float(sizes[is_always_wild[numbers]].quantile(0.9)) / self.median_size,
        )

    def _own_size(self, moments: Moments) -> Tensor:
        """Measure the median trial within itself, or if it has one value about the trials' mean."""
        centre = moments.means if moments.variances.any() else moments.means.median(0).values
        return replace(self, centre=centre).sizes(moments).median()

    def _with_limit(self, moments: Moments) -> Self:
        """Set the limit for wild trials, which is wider where ordinary ones vary much in size."""
        sizes = self.sizes(moments)
        if not len(sizes := sizes[sizes > 0]):
            return self
        low, median, high = sizes.quantile(torch.tensor([0.25, 0.5, 0.75]).to(sizes)).tolist()
        # The upper quartile may itself be wild, so it can widen the limit only so far.
        ratio = max(_WILD, (median / low) ** 3, min((high / median) ** 4, _WILD**2))
        return replace(self, median_size=median, wild_ratio=ratio)

    def _departures(self, means: Tensor, powers: Tensor) -> Tensor:
        """Measure (..., 4) how sets of trials depart, from their means and powers (..., channels).

        The four are the log of their gain, its negative, the spread of the channels' own log gains,
        and their offset in units of how far single trials' means spread.
        """
        is_live = (self.power > 0) & (powers > 0)
        gains = ((powers / self.power).log() / 2).where(is_live, torch.nan)
        gain = gains.nanmedian(-1, keepdim=True).values
        # A channel that has gone quiet does less harm than one that has grown.
        unevenness = (gains - gain).clamp_min(-1).square().nanmean(-1, keepdim=True).sqrt()
        shifts = (means.square() / self.offset_power.maximum(0.01 * self.power)).where(
            is_live, torch.nan
        )
        shift = shifts.nanmean(-1, keepdim=True).sqrt()
        return torch.cat([gain, -gain, unevenness, shift], -1).nan_to_num()

    def _tolerances(self, moments: Moments) -> Tensor:
        """Find out how far stretches of 1, 2, 4 and so on of these very trials depart."""
        rows, calm = [], moments[~self.is_wild(moments)]
        for power in range(max(1, (len(calm) // _FEWEST_STRETCHES).bit_length())):
            # Among several trials a wild one is left out. A single trial has to count as it is.
            centred, length = (calm if power else moments).about(self.centre), 2**power
            step = max(1, length // 4, len(centred) // _MOST_STRETCHES)
            stretches = (
                values.unfold(0, length, step).mean(2) for values in (centred.means, centred.powers)
            )
            rows.append(_SLACK * self._departures(*stretches).quantile(0.99, 0))
        return torch.stack(rows).maximum(torch.tensor(_HARMLESS))


def most_typical(recordings: Sequence[Moments]) -> int:
    """Return the position of the recording whose trials are of the median size among all."""
    sizes = [part.about(part.means.median(0).values).powers.median() for part in recordings]
    order = torch.stack(sizes).argsort()
    counts = torch.tensor([len(part) for part in recordings])[order].cumsum(0)
    return int(order[(2 * counts >= counts[-1]).int().argmax()])
