"""Explain a new recording by the time courses that lenders predict.

One mix of the lenders' time courses serves each new channel at all times. That takes few weights,
and every time bin of every image is a sample for them.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from brainalign.linear.lender import Findings, Layout, Lender
from brainalign.linear.observed import Observed
from brainalign.linear.readout import ReadoutPrior, error_covariances, inverse_root
from brainalign.linear.ridge import Ridge, whole_groups

# Each time course also comes earlier and later by these seconds, since latencies differ.
_LAGS = (0.008, 0.025)
_COURSES_PER_LENDER, _FEWEST_BINS, _MOST_SAMPLES = 8, 4, 20_000


@dataclass(frozen=True)
class TimeCourses:
    """The fit of a new recording to the lenders' time courses.

    Attributes:
        patterns: For each lender, the new response (k, n_chans, bins) to each of its components.
        expected: Each training image's response (images, n_chans, bins), fitted without it.
        prior: What the lenders tell of the new recording's signal and noise.
    """

    patterns: list[Tensor]
    expected: Tensor
    prior: ReadoutPrior


def fit_time_courses(
    lenders: list[Lender], components: list[Tensor], observed: Observed, layout: Layout
) -> TimeCourses:
    """Fit the training responses, given each lender's `components` (images, k) for them."""
    means = observed.means - observed.means.mean(0)
    known = [lender.findings for lender in lenders if lender.findings]
    prior = ReadoutPrior(
        torch.zeros_like(means[:1]),
        _mean_of([_bin_covariance(findings, layout) for findings in known]),
        _mean_of([_channel_covariance(findings, layout) for findings in known]),
    )
    some = whole_groups(observed.concepts, max(2, _MOST_SAMPLES // len(layout.times)))
    covariances = error_covariances(torch.zeros_like(means[some]), means[some], prior)
    by_channel, by_bin = map(inverse_root, covariances)
    white = by_channel @ means[some] @ by_bin

    named = [_by_name(lender, layout) for lender in lenders]
    predicted = [
        by_channel @ torch.tensordot(of_lender[some], patterns, 1) @ by_bin
        for of_lender, patterns in zip(components, named, strict=True)
    ]
    gains = _gains(predicted, white)
    patterns = [gain * of_lender for gain, of_lender in zip(gains, named, strict=True)]
    white -= sum(gain * of_lender for gain, of_lender in zip(gains, predicted, strict=True))

    courses = [_courses(lender, layout) for lender in lenders]
    inputs = torch.cat(
        [
            torch.tensordot(of_lender[some], its_courses, 1) @ by_bin
            for of_lender, its_courses in zip(components, courses, strict=True)
        ],
        1,
    )
    change_if_left_out = torch.zeros_like(white)
    if inputs.any():
        mix, change_if_left_out = _mix(inputs, white, observed.concepts[some])
        mixes = (by_channel.inverse() @ mix).split([len(of_lender[0]) for of_lender in courses], 1)
        patterns = [
            start + its_mix @ its_courses
            for start, its_mix, its_courses in zip(patterns, mixes, courses, strict=True)
        ]
    expected = torch.tensordot(torch.cat(components, 1), torch.cat(patterns), 1)
    expected[some] += by_channel.inverse() @ change_if_left_out @ by_bin.inverse()
    signal = [
        lender.findings.spreads[:, None, None] * of_lender
        for lender, of_lender in zip(lenders, patterns, strict=True)
        if lender.findings
    ]
    prior = replace(prior, signal=_condensed(torch.cat([prior.signal, *signal])))
    return TimeCourses(patterns, expected, prior)


def _condensed(patterns: Tensor) -> Tensor:
    """Keep the summed outer products of patterns (k, n_chans, bins), in no more than they need."""
    rows = patterns.flatten(1)
    if len(rows) <= rows.shape[1]:
        return patterns
    return torch.linalg.qr(rows, mode="r")[1].unflatten(1, patterns.shape[1:])


def _gains(predicted: list[Tensor], responses: Tensor) -> list[float]:
    """Find each prediction's factor, which cannot be negative, in the sum nearest the responses."""
    from scipy.optimize import nnls

    columns = torch.stack([one.flatten() for one in predicted], 1).cpu().double()
    return nnls(columns.numpy(), responses.flatten().cpu().double().numpy())[0].tolist()


def _mix(courses: Tensor, responses: Tensor, concepts: Tensor) -> tuple[Tensor, Tensor]:
    """Regress responses (images, n_chans, bins) on time courses (images, m, bins).

    Returns:
        The mix (n_chans, m), and how each image's prediction (images, n_chans, bins) changes when
        its concept is left out.
    """
    inputs, targets = (values.mT.flatten(0, 1) for values in (courses, responses))
    ridge = Ridge(inputs, concepts.repeat_interleave(courses.shape[2]))
    penalty = ridge.best_penalty(targets)
    weights = ridge.weights(targets, penalty)
    gap = ridge.all_left_out(targets, penalty) - inputs @ weights
    return weights.T, gap.unflatten(0, (len(courses), -1)).mT


def _by_name(lender: Lender, layout: Layout) -> Tensor:
    """Return a lender's patterns (k, n_chans, bins) on the channels of the same name, else 0."""
    shape = lender.weights.shape[1], len(layout.channels), len(layout.times)
    patterns = lender.weights.new_zeros(shape)
    if findings := lender.findings:
        ours, theirs = layout.shared_channels(findings.layout)
        patterns[:, ours] = _at_times(findings.patterns[:, theirs], findings.layout, layout)
    return patterns


def _courses(lender: Lender, layout: Layout) -> Tensor:
    """Return the time courses (k, m, bins) of a lender's clearest sources, at each lag."""
    findings = lender.findings
    if findings is None or min(len(layout.times), len(findings.layout.times)) < _FEWEST_BINS:
        return lender.weights.new_zeros(lender.weights.shape[1], 0, len(layout.times))
    sources = _clearest_sources(findings)
    # A lag within a bin of the lender's would add nothing that a longer one does not.
    step = findings.layout.times[1] - findings.layout.times[0]
    lags = {0.0} | {sign * max(lag, step) for lag in _LAGS for sign in (-1, 1)}
    return torch.cat([_at_times(sources, findings.layout, layout, lag) for lag in sorted(lags)], 1)


def _clearest_sources(findings: Findings) -> Tensor:
    """Combine the channels into those with the most signal for their noise, as (k, m, bins)."""
    by_channel = findings.channel_covariance
    white = inverse_root(by_channel / by_channel.diagonal().mean()) @ findings.patterns
    signal = (findings.spreads[:, None, None] * white).mT.flatten(0, 1)
    axes = torch.linalg.eigh(signal.T @ signal)[1][:, -_COURSES_PER_LENDER:]
    return axes.T @ white


def _at_times(values: Tensor, source: Layout, layout: Layout, lag: float = 0.0) -> Tensor:
    """Interpolate a lender's values (..., its bins) at the new bins, with 0 beyond its epoch."""
    theirs, ours = (torch.tensor(times).to(values) for times in (source.times, layout.times))
    if len(theirs) == 1:
        return values.expand(*values.shape[:-1], len(ours))
    step = theirs[1] - theirs[0]
    places = (ours - theirs[0]) / step
    is_inside = (places > -1) & (places < len(theirs))
    places = (places - lag / step).clamp(0, len(theirs) - 1)
    below = places.long().clamp_max(len(theirs) - 2)
    return is_inside * values[..., below].lerp(values[..., below + 1], places - below)


def _channel_covariance(findings: Findings, layout: Layout) -> Tensor | None:
    ours, theirs = layout.shared_channels(findings.layout)
    if len(ours) < len(layout.channels):
        return None
    return findings.channel_covariance[theirs][:, theirs]


def _bin_covariance(findings: Findings, layout: Layout) -> Tensor | None:
    covariance, theirs = findings.bin_covariance, findings.layout.bins_at(layout.times)
    if covariance is None or theirs is None:
        return None
    return covariance[theirs][:, theirs]


def _mean_of(covariances: list[Tensor | None]) -> Tensor | None:
    known = [one / one.diagonal().mean() for one in covariances if one is not None and one.any()]
    return torch.stack(known).mean(0) if known else None
