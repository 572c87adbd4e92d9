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
from brainalign.linear.grids import Projection, ProjectionByCell, spatial_variants
from brainalign.linear.lender import Layout, Lender
from brainalign.linear.observed import Observed
from brainalign.linear.readout import N_COMPONENTS, readout
from brainalign.linear.ridge import Ridge, evenly, whole_groups
from brainalign.linear.time_courses import fit_time_courses

_MOST_IMAGES_FOR_EVIDENCE, _COMPONENTS_FOR_EVIDENCE = 400, 64
# Spatial variants have no left-out predictions, so their lender must have met few of the images.
_MOST_MET_FOR_VARIANTS = 0.05
# Where the features themselves count for less, reweighting them would only take time.
_LEAST_SHARE_FOR_RELEVANCE = 0.15


@dataclass(frozen=True)
class _Borrowed:
    """Inputs (images, width) that a projection gives for each of the design's images."""

    projection: Projection | ProjectionByCell
    inputs: Tensor


def solve(
    design: Design, observed: Observed, layout: Layout, lenders: list[Lender]
) -> tuple[search.Solution, list[float]]:
    """Return the solution on `design`, and each lender's share in the variance that it predicts."""
    predictions = _predictions(design, lenders)
    components = [one.inputs[observed.images] for one in predictions]
    components = [rows - rows.mean(0) for rows in components]
    courses = fit_time_courses(lenders, components, observed, layout)
    observed = replace(observed, expected=courses.expected, prior=courses.prior)

    widened, borrowed = _widened(design, observed, lenders, predictions)
    some = observed.images[evenly(len(observed.images), _MOST_IMAGES_FOR_EVIDENCE)]
    by_input = widened.rows(some).var(0)
    own_share = by_input[: len(design.scale)].sum() / by_input.sum()
    solution = search.solve(widened, observed, bool(own_share > _LEAST_SHARE_FOR_RELEVANCE))
    widths = [len(design.scale), *(one.inputs.shape[1] for one in borrowed)]
    own_weights, *lent_weights = (solution.design.scale[:, None] * solution.weights).split(widths)
    offset = solution.offset.clone()
    for number, patterns in enumerate(courses.patterns):
        course_weights = binned(patterns, solution.settings.bin_width).flatten(1) @ solution.readout
        course_weights[:, solution.settings.rank :] = 0
        lent_weights[number] = lent_weights[number] + course_weights
        offset -= predictions[number].inputs[observed.images].mean(0) @ course_weights

    parts = list(zip(borrowed, lent_weights, strict=True))
    weights = own_weights + sum(one.projection.on_features(rows) for one, rows in parts)
    # A feature that is constant in the training images still has the lenders' weights.
    scale = solution.design.scale[: len(design.scale)]
    scale = scale.where(scale > 0, 1)
    folded = replace(
        solution,
        design=replace(design, scale=scale),
        weights=weights / scale[:, None],
        offset=offset,
    )

    variances = [(one.inputs[some] @ rows).var(0).sum().item() for one, rows in parts]
    total = sum(variances) + (design.centred(some) @ own_weights).var(0).sum().item()
    return folded, [variance / (total or 1) for variance in variances[: len(lenders)]]


def _predictions(design: Design, lenders: list[Lender]) -> list[_Borrowed]:
    """Return the components that each lender predicts for the design's images."""
    projections = [Projection(lender.weights) for lender in lenders]
    return [
        _Borrowed(projection, lender.with_left_out(predicted, design.mean))
        for lender, projection, predicted in zip(
            lenders, projections, design.mapped(projections), strict=True
        )
    ]


def _widened(
    design: Design, observed: Observed, lenders: list[Lender], predictions: list[_Borrowed]
) -> tuple[Design, list[_Borrowed]]:
    """Add the predictions and their spatial variants to the design, and weigh all by the evidence.

    Returns:
        The new design, and what has been added to it, with the predictions first.
    """
    scales = [design.scale, design.scale * _usual_relevance(design, lenders)]
    evidence = _Evidence(design, observed, scales, predictions)
    borrowed, factors = predictions, evidence.factors(predictions)
    images = set(observed.images.tolist())
    may_vary = [
        len(lender.shared_images.keys() & images) <= _MOST_MET_FOR_VARIANTS * len(images)
        for lender in lenders
    ]
    lender_factors = factors[len(scales) :] * torch.tensor(may_vary).to(factors)
    if variants := _variants(design, predictions, lender_factors):
        borrowed = predictions + variants
        factors = evidence.factors(borrowed)
    scale_factors, input_factors = factors.split([len(scales), len(borrowed)])
    widened = replace(design, scale=(scale_factors[:, None] * torch.stack(scales)).norm(dim=0))
    for one, factor in zip(borrowed, input_factors.tolist(), strict=True):
        widened = widened.with_view(one.inputs, factor)
    return widened, borrowed


def _usual_relevance(design: Design, lenders: list[Lender]) -> Tensor:
    """Return the geometric mean of the lenders' relevance (features,)."""
    known = [lender.findings.relevance for lender in lenders if lender.findings]
    return torch.stack(known or [torch.ones_like(design.scale)]).log().mean(0).exp()


def _variants(design: Design, predictions: list[_Borrowed], factors: Tensor) -> list[_Borrowed]:
    """Make spatial variants of the components that count most, given each lender's factor."""
    pairs = list(zip(predictions, factors, strict=True))
    spreads = torch.cat([factor * one.inputs.std(0) for one, factor in pairs])
    best = spreads.topk(min(N_COMPONENTS, int((spreads > 0).sum()))).indices
    if not len(best):
        return []
    weights = torch.cat([factor * one.projection.weights for one, factor in pairs], 1)[:, best]
    variants = spatial_variants(weights, [view.shape[1] for view in design.views], design.cells)
    return list(map(_Borrowed, variants, design.mapped(variants)))


class _Evidence:
    """Finds how much each set of inputs should count, from some of the training images.

    Args:
        scales: Weightings (features,) of the design's own features, which always take part.
        predictions: The lenders'. A first fit to those finds the response's components.
    """

    def __init__(
        self, design: Design, observed: Observed, scales: list[Tensor], predictions: list[_Borrowed]
    ) -> None:
        some = whole_groups(observed.concepts, _MOST_IMAGES_FOR_EVIDENCE)
        self._images = observed.images[some]
        features = design.centred(self._images)
        self._own = [_kernel(features * scale) for scale in scales]
        # A square root of the mean kernel gives the same ridge fit as all the inputs would.
        variances, axes = torch.linalg.eigh(self._kernels(predictions)[0].mean(0))
        ridge = Ridge(axes * variances.clamp_min(0).sqrt(), observed.concepts[some])
        width = search.usual_width(observed)
        means = binned(observed.unexpected(some), width)
        targets = means.flatten(1)
        predicted = ridge.all_left_out(targets, ridge.best_penalty(targets)).view_as(means)
        assert observed.prior
        # The time courses' part of the signal is not among these targets.
        prior = replace(observed.prior, signal=observed.prior.signal[:1] * 0).binned(width)
        to_components = readout(predicted, means - predicted, 0.0, prior)
        count = max(1, min(int(to_components.any(0).sum()), _COMPONENTS_FOR_EVIDENCE))
        self._targets = targets @ to_components[:, :count]

    def factors(self, borrowed: list[_Borrowed]) -> Tensor:
        """Return the best factor (scales + borrowed,) on each set of inputs."""
        kernels, sizes = self._kernels(borrowed)
        shares = kernel_shares(kernels, self._targets).to(sizes)
        return (shares / sizes).sqrt().where(sizes > 0, 0)

    def _kernels(self, borrowed: list[_Borrowed]) -> tuple[Tensor, Tensor]:
        """Return the kernels (m, n, n) with a mean diagonal of 1, and what that mean was (m,)."""
        lent = (_kernel(one.inputs[self._images]) for one in borrowed)
        kernels = torch.stack([*self._own, *lent])
        sizes = kernels.diagonal(dim1=1, dim2=2).mean(1)
        return kernels / sizes.where(sizes > 0, 1)[:, None, None], sizes


def _kernel(inputs: Tensor) -> Tensor:
    centred = inputs - inputs.mean(0)
    return centred @ centred.T
