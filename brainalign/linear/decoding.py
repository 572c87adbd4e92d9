"""The plain baseline: ridge regression from responses to an image's features."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from brainalign.linear.bins import binned, count_bins, finest_width
from brainalign.linear.closed_form import ClosedFormMethod
from brainalign.linear.ridge import Ridge
from brainalign.linear.training_set import TrainingSet, check_enough
from brainalign.registry import register
from brainalign.spec import DataSpec

_MOST_VALUES = 2200


@register
class LinearDecoder(ClosedFormMethod):
    """Predicts an image's centred features from the response, and ranks by their cosine.

    Args:
        view: The role in data.views to predict.
    """

    weights: Tensor
    offset: Tensor
    feature_mean: Tensor

    def __init__(self, view: str = "image", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.view, self.view_roles = view, (view,)

    def build(self, spec: DataSpec) -> None:
        self._bin_width, width = finest_width(spec, _MOST_VALUES), spec.views[self.view]
        n_inputs = spec.n_chans * count_bins(spec, self._bin_width)
        self.register_buffer("weights", torch.zeros(n_inputs, width))
        self.register_buffer("offset", torch.zeros(width))
        self.register_buffer("feature_mean", torch.zeros(width))

    def solve(self, train: TrainingSet) -> None:
        inputs = torch.cat([binned(piece, self._bin_width).flatten(1) for piece in train.pieces()])
        spread = inputs.std(0)
        factors = spread.reciprocal().where(spread > 0, 0)
        images, concepts, features = train.images, train.concepts, train.features[self.view]
        check_enough(concepts[images])
        self.feature_mean.copy_(features.mean(0))
        targets = (features - self.feature_mean)[images]
        ridge = Ridge(inputs.mul_(factors), concepts[images])
        weights = ridge.weights(targets, penalty := ridge.best_penalty(targets))
        self.weights.copy_(factors[:, None] * weights)
        self.offset.copy_(targets.mean(0) - ridge.mean @ weights)
        self.report_choices({"penalty": penalty})

    def embed_brain(self, signals: Tensor, subjects: Tensor) -> Tensor:
        inputs = binned(signals, self._bin_width).flatten(1)
        return functional.normalize(inputs @ self.weights + self.offset)

    def embed_gallery(self, features: dict[str, Tensor]) -> Tensor:
        return functional.normalize(features[self.view] - self.feature_mean)
