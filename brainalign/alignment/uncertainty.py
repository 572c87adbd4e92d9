"""UBP (Wu et al. 2025): each training pair's blur follows how well it is already matched."""

from typing import Any

import torch
from torch import Tensor

from brainalign._utils.layers import widen
from brainalign.alignment.losses import InfoNCE
from brainalign.alignment.one_view import EuclideanAlignment
from brainalign.data.batches import Batch
from brainalign.errors import UserError
from brainalign.registry import register

_ROLES = ("light", "medium", "heavy")
_STATE = "uncertainty"


@register
class UncertaintyAlignment(EuclideanAlignment):
    """Trains on the views light, medium and heavy by turns, and tests on medium.

    A pair whose logit stands out above its batch's running scores gets the light view in the next
    epoch, and one that falls below them the heavy view.

    Args:
        update_rate: The new logit's share in a pair's running score.
        threshold: How far out it must stand, in standard deviations.
    """

    tunable = True
    loss: InfoNCE

    def __init__(self, update_rate: float = 0.3, threshold: float = 1.96, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not hasattr(self.loss, "scale") or self.view != "medium":
            raise UserError(
                "UncertaintyAlignment needs a loss like InfoNCE and --model.view medium."
            )
        self.view_roles = _ROLES
        self.update_rate = update_rate
        self.threshold = threshold
        # One for each training row, so they belong to the run and not to the weights.
        self.running_scores = self.choices = torch.empty(0)

    def on_train_start(self) -> None:
        super().on_train_start()
        if not len(self.choices):
            n_rows = len(self.data.prepared.stages["train"])
            self.running_scores = torch.ones(n_rows, dtype=torch.float32)
            self.choices = torch.full((n_rows,), _ROLES.index("medium"))
        self.running_scores = self.running_scores.to(self.device)
        self.choices = self.choices.to(self.device)

    def features_of(self, batch: Batch, rows: slice) -> dict[str, Tensor]:
        features = super().features_of(batch, rows)
        views = torch.stack([features[role] for role in _ROLES], 1)
        chosen = self.choices[batch.rows[rows], None, None]
        return {self.view: views.take_along_dim(chosen, 1)[:, 0]}

    def embed_pairs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        brain, images = super().embed_pairs(batch)
        with torch.no_grad():
            logits = self.loss.scale * (widen(brain) * widen(images)).sum(1)
            self.choose_views(batch.rows, logits.float())
        return brain, images

    def choose_views(self, rows: Tensor, logits: Tensor) -> None:
        """Take in the true pairs' logits (batch,) for these training rows (batch,)."""
        running = torch.lerp(self.running_scores[rows], logits, self.update_rate)
        spread, mean = torch.std_mean(running, correction=0)
        easy, hard = (
            logits > mean + self.threshold * spread,
            logits < mean - self.threshold * spread,
        )
        self.running_scores[rows] = running
        self.choices[rows] = 1 - easy.long() + hard.long()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[_STATE] = {"running_scores": self.running_scores, "choices": self.choices}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.running_scores = checkpoint[_STATE]["running_scores"]
        self.choices = checkpoint[_STATE]["choices"]
