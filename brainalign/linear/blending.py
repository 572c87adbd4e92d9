"""Let a lender's own map take part in the score while a recording has very few images.

A handful of images cannot tell a recording's noise or its mean response. Where a lender has the
same channels and times, its map can score the recording as it is, as it would a stranger's.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from brainalign.evaluation.probabilities import FEWEST_HELD_OUT
from brainalign.linear.design import Design
from brainalign.linear.grids import Projection
from brainalign.linear.lender import Layout, Lender
from brainalign.linear.observed import Observed

# The lender's map counts as much as the new one does when that has about so many images.
_IMAGES_IT_IS_WORTH = 10
# Its predictions fit if the responses follow them with a slope in this range. Where channels of the
# same name are other neurons, the slope is about 0.
_LEAST_SLOPE, _MOST_SLOPE = 0.25, 4.0


@dataclass(frozen=True)
class Blend:
    """Further components `response @ readout`, predicted by `design.centred @ weights + offset`."""

    readout: Tensor
    weights: Tensor
    offset: Tensor


def blend_for(
    lenders: list[Lender], design: Design, observed: Observed, factors: Tensor, layout: Layout
) -> Blend | None:
    """Weigh the map that fits the training responses best, if any does and they are few.

    Args:
        factors: What the observed responses have been multiplied by (n_chans, 1).
    """
    # The weight ends where probabilities begin, since those are calibrated without it.
    weight = _IMAGES_IT_IS_WORTH * (1 / len(observed.images) - 1 / FEWEST_HELD_OUT)
    if weight <= 0:
        return None
    responses = (observed.means / factors).nan_to_num(0, 0, 0).flatten(1)
    best, most_explained = None, 0.0
    for lender in lenders:
        if (readout := _readout_on(layout, lender)) is None or lender.offset is None:
            continue
        (predicted,) = design.mapped([Projection(lender.weights)])
        predicted = lender.with_left_out(predicted, design.mean)[observed.images]
        predicted = predicted - predicted.mean(0)
        # The first component is often a common rise, which any channels would share.
        of_one_length = torch.nn.functional.normalize(predicted, dim=0)
        product = (of_one_length * (responses @ readout)).sum().item()
        slope = product / ((of_one_length * predicted).sum().item() or 1)
        if _LEAST_SLOPE < slope < _MOST_SLOPE and slope * product > most_explained:
            offset = lender.offset + (design.mean - lender.mean) @ lender.weights
            best = Blend(*(weight**0.5 * part for part in (readout, lender.weights, offset)))
            most_explained = slope * product
    return best


def _readout_on(layout: Layout, lender: Lender) -> Tensor | None:
    """Return a lender's readout (values, k) for responses that have all its channels and bins."""
    if lender.readout is None or lender.findings is None:
        return None
    theirs = lender.findings.layout
    our_channels, their_channels = layout.shared_channels(theirs)
    our_bins = layout.bins_at(theirs.times)
    if len(their_channels) < len(theirs.channels) or our_bins is None:
        return None
    readout = lender.readout.unflatten(0, (len(theirs.channels), -1))
    placed = readout.new_zeros(len(layout.channels), len(layout.times), readout.shape[2])
    placed[[[channel] for channel in our_channels], our_bins] = readout[their_channels]
    return placed.flatten(0, 1)
