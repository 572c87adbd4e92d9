"""What a fitted encoding model can lend to the model of another recording."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from brainalign.data.names import name_key
from brainalign.linear.bins import binned
from brainalign.linear.observed import Observed
from brainalign.linear.readout import error_covariances
from brainalign.linear.ridge import evenly
from brainalign.linear.search import Solution

MOST_LENT_COMPONENTS = 64
_SAME_TIME = 1e-4
_MOST_IMAGES_FOR_COVARIANCES, _MOST_BINS_FOR_COVARIANCE = 1000, 512


@dataclass(frozen=True)
class Layout:
    """A response's channel names, and the middle of each of its bins in seconds."""

    channels: tuple[str, ...]
    times: list[float]

    def shared_channels(self, other: "Layout") -> tuple[list[int], list[int]]:
        """Return the positions of the channels of the same name, here and in the other."""
        theirs = {name_key(name): position for position, name in enumerate(other.channels)}
        ours = [place for place, name in enumerate(self.channels) if name_key(name) in theirs]
        return ours, [theirs[name_key(self.channels[place])] for place in ours]

    def bins_at(self, times: list[float]) -> list[int] | None:
        """Find the bin at each of these times, or return None if any is missing."""
        gaps, bins = (torch.tensor(times)[:, None] - torch.tensor(self.times)).abs().min(1)
        return bins.tolist() if gaps.max() < _SAME_TIME else None


@dataclass(frozen=True)
class Findings:
    """What a fit has found out about its recording, which a borrower can use beside the weights.

    Responses are in units of each channel's spread.

    Attributes:
        layout: Of its responses.
        information: As in `Solution`.
        relevance: How much each feature counted (features,), as a factor.
        patterns: The response (k, n_chans, bins) that each predicted component stands for.
        spreads: The standard deviation (k,) of each component's predictions.
        channel_covariance: Of the errors (n_chans, n_chans).
        bin_covariance: Of the errors (bins, bins), unless there are very many bins.
        images: The images that it was fitted on (images,), as rows of its run's training features.
        left_out: Their components (images, k), as a fit without each one's concept predicted them.
    """

    layout: Layout
    information: float
    relevance: Tensor
    patterns: Tensor
    spreads: Tensor
    channel_covariance: Tensor
    bin_covariance: Tensor | None
    images: list[int]
    left_out: Tensor

    @classmethod
    def of(
        cls, solution: Solution, plain_scale: Tensor, observed: Observed, layout: Layout
    ) -> "Findings":
        """Describe a solution, whose design had `plain_scale` before any feature was weighted."""
        design, count = solution.design, n_lent(solution.weights)
        left_out = (solution.left_out - solution.offset)[:, :count]
        means = observed.means - observed.means.mean(0)
        components = binned(means, solution.settings.bin_width).flatten(1) @ solution.readout
        # Regressing the response on its components undoes the readout (Haufe et al. 2014).
        patterns = torch.tensordot(components[:, :count].pinverse(1e-4), means, 1)
        some = evenly(len(means), _MOST_IMAGES_FOR_COVARIANCES)
        predicted = torch.tensordot(left_out[some], patterns, 1)
        errors = observed.rows[some] - observed.means.mean(0) - predicted
        by_channel, by_bin = error_covariances(predicted, errors)
        return cls(
            layout=layout,
            information=solution.information,
            relevance=(design.scale / plain_scale).where(plain_scale > 0, 1),
            patterns=patterns,
            spreads=left_out.std(0),
            channel_covariance=by_channel,
            bin_covariance=by_bin if len(by_bin) <= _MOST_BINS_FOR_COVARIANCE else None,
            images=observed.images.tolist(),
            left_out=left_out,
        )

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Findings":
        """Undo `record`."""
        entries: dict[str, Any] = record | {"layout": Layout(**record["layout"])}
        return cls(**entries)

    def record(self) -> dict[str, Any]:
        """Return the findings as a checkpoint keeps them."""
        # Saving a mere view of a tensor would save all of that.
        copies = {name: value.clone() for name, value in _tensors_of(self, torch.empty(0)).items()}
        return vars(self) | copies | {"layout": vars(self.layout)}

    def to(self, like: Tensor) -> "Findings":
        """Return the findings on a tensor's device and in its precision."""
        return replace(self, **_tensors_of(self, like))


@dataclass(frozen=True)
class Lender:
    """A fitted map, which predicts k components of its response as `(features - mean) @ weights`.

    Attributes:
        name: What messages call it.
        findings: None for a model of release 0.3 or earlier, which lends only its weights.
        shared_images: Maps each of the borrower's training images that it was fitted on to that
            image's row in `findings.left_out`.
        has_met_others: Whether its own lenders were fitted on yet others of those images.
        readout: From a response to those components (n_chans x bins, k), if it can score others'.
        offset: The components' mean (k,), which goes with the readout.
    """

    name: str
    mean: Tensor
    weights: Tensor
    findings: Findings | None
    shared_images: dict[int, int] = field(default_factory=dict)
    has_met_others: bool = False
    readout: Tensor | None = None
    offset: Tensor | None = None

    def to(self, like: Tensor) -> "Lender":
        """Return this lender on a tensor's device and in its precision."""
        return replace(
            self, **_tensors_of(self, like), findings=self.findings and self.findings.to(like)
        )

    def with_left_out(self, predicted: Tensor, centre: Tensor) -> Tensor:
        """Put left-out predictions in for the `shared_images`.

        A lender's own prediction for such an image holds part of the response to it. A borrower
        would come to rely on that, and not get it for new images.

        Args:
            predicted: `(features - centre) @ weights` for all the borrower's images (images, k).
        """
        predicted = predicted.clone()
        if self.findings and self.shared_images:
            left_out = self.findings.left_out[[*self.shared_images.values()]]
            predicted[[*self.shared_images]] = left_out - (centre - self.mean) @ self.weights
        return predicted


def n_lent(weights: Tensor) -> int:
    """Count the leading components that a map with these weights (features, components) lends."""
    return min(max(1, int(weights.any(0).sum())), MOST_LENT_COMPONENTS)


def _tensors_of(holder: object, like: Tensor) -> dict[str, Any]:
    """Return an object's tensors by name, on another's device and in its precision."""
    found = vars(holder).items()
    return {name: value.to(like) for name, value in found if isinstance(value, Tensor)}
