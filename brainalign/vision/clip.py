"""The image towers of open_clip."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from brainalign.augmentations.view import IMAGE_SIZE
from brainalign.errors import UserError, reading, suggestion
from brainalign.files import digest, file_digest
from brainalign.registry import register
from brainalign.vision.backbone import Backbone


@register
class OpenCLIP(Backbone):
    """A CLIP image tower, fetched by name from Hugging Face.

    Args:
        model: An open_clip architecture.
        pretrained: One of its sets of weights.
    """

    def __init__(self, model: str = "RN50", pretrained: str = "openai") -> None:
        self.model = model
        self.pretrained = pretrained

    @property
    def name(self) -> str:
        return self.model

    def load(self) -> nn.Module:
        import open_clip
        from torchvision.transforms import InterpolationMode, Normalize, Resize

        with reading(self._weights, "model weights"):
            tower = open_clip.create_model(
                self.model,
                pretrained=str(self._weights),
                force_quick_gelu=self._release.get("quick_gelu", False),
            ).visual.to(memory_format=torch.channels_last)
        layers = [Normalize(self._release["mean"], self._release["std"]), tower]
        if tower.image_size not in (IMAGE_SIZE, (IMAGE_SIZE, IMAGE_SIZE)):
            layers.insert(0, Resize(tower.image_size, InterpolationMode.BICUBIC))
        return nn.Sequential(*layers)

    def fingerprint(self) -> str:
        settings = [self._release.get(key) for key in ("mean", "std", "quick_gelu")]
        return digest([self.model, settings, file_digest(self._weights)])

    @cached_property
    def _release(self) -> dict[str, Any]:
        """Where the weights are, and the pixel statistics and activation they were trained with."""
        import open_clip

        tags = open_clip.list_pretrained_tags_by_model(self.model)
        if not tags:
            models = {model for model, _ in open_clip.list_pretrained()}
            raise UserError(
                f"--data.backbone: open_clip has no model {self.model}. "
                + suggestion(self.model, sorted(models))
            )
        if self.pretrained not in tags:
            raise UserError(
                f"--data.backbone: {self.model} has no weights {self.pretrained}. "
                + suggestion(self.pretrained, tags)
            )
        return open_clip.get_pretrained_cfg(self.model, self.pretrained)

    @cached_property
    def _weights(self) -> Path:
        from open_clip.pretrained import download_pretrained

        try:
            return Path(download_pretrained(self._release))
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"The weights of {self.model} ({self.pretrained}) could not be fetched from "
                "huggingface.co.\nRun `brainalign prepare` once on a machine that reaches it, or "
                "pass ready features with --data.features."
            ) from error
