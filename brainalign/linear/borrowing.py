"""Fit an encoding model with the help of models that were fitted on other recordings.

The lenders' time courses explain what they can. The rest is predicted by ridge regression from the
features and from what each lender predicts, with each counting as much as the training data favour.
All of it is linear in the features, so the result is an ordinary map that needs no lender.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from brainalign.linear import search
from brainalign.linear.bins import binned
from brainalign.linear.design import Design
from brainalign.linear.evidence import kernel_shares
from brainalign.linear.grids import Projection, ProjectionByCell, loosened
from brainalign.linear.lender import Layout, Lender
from brainalign.linear.observed import Observed
from brainalign.linear.readout import N_COMPONENTS, readout
from brainalign.linear.ridge import Ridge, whole_groups
from brainalign.linear.time_courses import fit_time_courses

_MOST_IMAGES_FOR_SHARES, _COMPONENTS_FOR_SHARES = 400, 64
# Loosened weights have no left-out predictions, so their lender must have seen few of the images.
_MOST_SEEN_IF_LOOSENED = 0.05


@dataclass(frozen=True)
class _Borrowed:
    """Inputs (images, width) that a projection gives for each of the design's images."""

    projection: Projection | ProjectionByCell
    inputs: Tensor


def solve(
    design: Design, observed: Observed, layout: Layout, lenders: list[Lender]
) -> tuple[search.Solution, list[float]]:
    """Return the solution on `design`, and each lender's share in the variance that it predicts."""
    lent, shares_seen = _predictions(design, observed, lenders)
    components = [one.inputs[observed.images] for one in lent]
    components = [of_lender - of_lender.mean(0) for of_lender in components]
    courses = fit_time_courses(lenders, components, observed, layout)
    observed = replace(observed, expected=courses.expected, prior=courses.prior)

    scales = [design.scale, design.scale * _usual_relevance(design, lenders)]
    judge = _Judge(design, observed, scales, lent)
    borrowed, factors = lent, judge.factors(lent)
    is_apart = [share <= _MOST_SEEN_IF_LOOSENED for share in shares_seen]
    if loose := _loosened(
        design, lent, factors[len(scales) :] * torch.tensor(is_apart).to(factors)
    ):
        borrowed = lent + loose
        factors = judge.factors(borrowed)
    of_scales, of_borrowed = factors.split([len(scales), len(borrowed)])
    widened = replace(design, scale=(of_scales[:, None] * torch.stack(scales)).norm(dim=0))
    for one, factor in zip(borrowed, of_borrowed.tolist(), strict=True):
        widened = widened.with_view(one.inputs, factor)

    solution = search.solve(widened, observed)
    widths = [len(design.scale), *(one.inputs.shape[1] for one in borrowed)]
    own, *on_borrowed = (solution.design.scale[:, None] * solution.weights).split(widths)
    offset = solution.offset.clone()
    for number, patterns in enumerate(courses.patterns):
        by_courses = binned(patterns, solution.settings.bin_width).flatten(1) @ solution.readout
        by_courses[:, solution.settings.rank :] = 0
        on_borrowed[number] = on_borrowed[number] + by_courses
        offset -= lent[number].inputs[observed.images].mean(0) @ by_courses
    weights = own + sum(
        one.projection.on_features(on_inputs)
        for one, on_inputs in zip(borrowed, on_borrowed, strict=True)
    )
    variances = [
        (one.inputs[judge.images] @ on_inputs).var(0).sum().item()
        for one, on_inputs in zip(borrowed, on_borrowed, strict=True)
    ]
    total = sum(variances) + (design.centred(judge.images) @ own).var(0).sum().item()
    # A feature that is constant in the training images still has the lenders' weights.
    scale = solution.design.scale[: widths[0]]
    scale = scale.where(scale > 0, 1)
    folded = replace(
        solution,
        design=replace(design, scale=scale),
        weights=weights / scale[:, None],
        offset=offset,
    )
    return folded, [variance / (total or 1) for variance in variances[: len(lenders)]]


def _predictions(
    design: Design, observed: Observed, lenders: list[Lender]
) -> tuple[list[_Borrowed], list[float]]:
    """Return each lender's predictions, and the share of the training images that it has seen."""
    weights = [lender.weights for lender in lenders]
    predicted = design.mapped(Projection(torch.cat(weights, 1)))
    lent, shares_seen = [], []
    for lender, plain in zip(lenders, predicted.split([len(w.T) for w in weights], 1), strict=True):
        honest, is_seen = lender.honest(plain, design.mean)
        lent.append(_Borrowed(Projection(lender.weights), honest))
        shares_seen.append(is_seen[observed.images].float().mean().item())
    return lent, shares_seen


def _usual_relevance(design: Design, lenders: list[Lender]) -> Tensor:
    """Return the geometric mean of the lenders' relevance (features,)."""
    known = [lender.findings.relevance for lender in lenders if lender.findings]
    return torch.stack(known or [torch.ones_like(design.scale)]).log().mean(0).exp()


def _loosened(design: Design, lent: list[_Borrowed], factors: Tensor) -> list[_Borrowed]:
    """Loosen the lent components that count most, given each lender's factor (lenders,)."""
    pairs = list(zip(lent, factors, strict=True))
    spreads = torch.cat([factor * one.inputs.std(0) for one, factor in pairs])
    best = spreads.topk(min(N_COMPONENTS, int((spreads > 0).sum()))).indices
    if not len(best):
        return []
    weights = torch.cat([factor * one.projection.weights for one, factor in pairs], 1)[:, best]
    projections = loosened(weights, [view.shape[1] for view in design.views], design.cells)
    return [_Borrowed(projection, design.mapped(projection)) for projection in projections]


class _Judge:
    """Finds how much each set of inputs should count, from some of the training images.

    Args:
        scales: Weightings (features,) of the design's own features, which always take part.
        lent: The lenders' predictions. A first fit to those finds the response's components.

    Attributes:
        images: The rows of the design that it judges by.
    """

    def __init__(
        self, design: Design, observed: Observed, scales: list[Tensor], lent: list[_Borrowed]
    ) -> None:
        some = whole_groups(observed.concepts, _MOST_IMAGES_FOR_SHARES)
        self.images = observed.images[some]
        features = design.centred(self.images)
        self._own = [_kernel(features * scale) for scale in scales]
        kernels = self._kernels(lent)[0]
        # Any rows whose products are the mean kernel stand for all the inputs side by side.
        variances, axes = torch.linalg.eigh(kernels.mean(0))
        ridge = Ridge(axes * variances.clamp_min(0).sqrt(), observed.concepts[some])
        width = search.usual_width(observed)
        means = binned(observed.unexpected(some), width)
        targets = means.flatten(1)
        predicted = ridge.all_left_out(targets, ridge.best_penalty(targets)).view_as(means)
        assert observed.prior
        prior = replace(observed.prior, signal=observed.prior.signal[:1] * 0).binned(width)
        to_components = readout(predicted, means - predicted, 0.0, prior)
        count = max(1, min(int(to_components.any(0).sum()), _COMPONENTS_FOR_SHARES))
        self._targets = targets @ to_components[:, :count]

    def factors(self, borrowed: list[_Borrowed]) -> Tensor:
        """Return the factors (scales + borrowed,) that give each set of inputs its best share."""
        kernels, sizes = self._kernels(borrowed)
        shares = kernel_shares(kernels, self._targets).to(sizes)
        return (shares / sizes).sqrt().where(sizes > 0, 0)

    def _kernels(self, borrowed: list[_Borrowed]) -> tuple[Tensor, Tensor]:
        """Return the kernels (m, n, n) with a mean diagonal of 1, and what that mean was (m,)."""
        kernels = torch.stack([*self._own, *(_kernel(one.inputs[self.images]) for one in borrowed)])
        sizes = kernels.diagonal(dim1=1, dim2=2).mean(1)
        return kernels / sizes.where(sizes > 0, 1)[:, None, None], sizes


def _kernel(inputs: Tensor) -> Tensor:
    centred = inputs - inputs.mean(0)
    return centred @ centred.T
