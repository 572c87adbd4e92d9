"""Views that another pretrained model draws."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brainalign._utils.files import absolute, digest, file_digest
from brainalign.augmentations.view import View, from_pillow, to_pillow
from brainalign.errors import UserError, import_extra
from brainalign.registry import register, to_recipe


class ModelView(View):
    """Runs one of transformers' pipelines, whose weights identify it."""

    task: str
    model: str

    def pipeline_on(self, device: torch.device) -> Any:
        self._pipeline.device = device
        self._pipeline.model.to(device)
        return self._pipeline

    def fingerprint(self) -> str:
        weights = sorted(self._folder.glob("*.safetensors"))
        return digest([to_recipe(self), [file_digest(path) for path in weights]])

    @cached_property
    def _folder(self) -> Path:
        from huggingface_hub import snapshot_download

        if absolute(self.model).is_dir():
            return absolute(self.model)
        try:
            return Path(snapshot_download(self.model, allow_patterns=["*.json", "*.safetensors"]))
        except (OSError, ValueError) as error:
            raise UserError(
                f"{type(self).__name__}: {self.model} is not a folder, and could not be fetched "
                "from huggingface.co."
            ) from error

    @cached_property
    def _pipeline(self) -> Any:
        return import_extra("transformers", "sam").pipeline(
            self.task,
            str(self._folder),
            device="cpu",
            trust_remote_code=False,
            model_kwargs={"use_safetensors": True},
        )


@register
class Depth(ModelView):
    """A map of depth, stretched over the inferno colours. Needs the sam extra.

    Args:
        model: A depth model on Hugging Face, or a folder with one.
    """

    task = "depth-estimation"

    def __init__(self, model: str = "LiheYoung/depth-anything-base-hf") -> None:
        self.model = model

    @property
    def name(self) -> str:
        return "depth"

    def apply(self, images: Tensor) -> Tensor:
        from matplotlib import colormaps

        coloured = []
        for found in self.pipeline_on(images.device)(to_pillow(images)):
            depth = found["predicted_depth"].float().cpu().numpy()
            stretched = (depth - depth.min()) / (np.ptp(depth) or 1)
            coloured.append(colormaps["inferno"](stretched, bytes=True)[..., :3])
        return from_pillow(coloured).to(images)
