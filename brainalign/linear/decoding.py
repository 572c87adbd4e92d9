"""The plain baseline: ridge regression from responses to an image's features."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from brainalign.data.stages import Stage
from brainalign.geometries import Sphere
from brainalign.linear.closed_form import ClosedFormMethod, binned, check_enough, finest_width
from brainalign.linear.ridge import Ridge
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
        self.view, self.view_roles, self.geometry = view, (view,), Sphere()

    def build(self, spec: DataSpec) -> None:
        self.check_flat(spec)
        self._bin_width, width = finest_width(spec, _MOST_VALUES), spec.views[self.view]
        n_inputs = spec.n_chans * -(-spec.n_times // self._bin_width)
        self.register_buffer("weights", torch.zeros(n_inputs, width))
        self.register_buffer("offset", torch.zeros(width))
        self.register_buffer("feature_mean", torch.zeros(width))
        self.spec = spec

    def solve(self, train: Stage, concepts: Tensor) -> None:
        pieces = self.rows_of(train, list(dict.fromkeys(train.subjects)))
        inputs = torch.cat([binned(signals, self._bin_width).flatten(1) for signals, _ in pieces])
        spread = inputs.std(0)
        factors = spread.reciprocal().where(spread > 0, 0)
        images, features = torch.from_numpy(train.targets), self.as_input(train.features[self.view])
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
