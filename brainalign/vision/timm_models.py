"""The models of timm."""

from typing import Any

from torch import Tensor, nn

from brainalign.augmentations.view import IMAGE_SIZE
from brainalign.config.effects import Place
from brainalign.errors import UserError, suggestion
from brainalign.registry import register
from brainalign.vision.backbone import Layer
from brainalign.vision.layers import timm_layers
from brainalign.vision.precision import keep_first_convolution_in_float32
from brainalign.vision.pretrained import Pretrained, fetch_weights, with_preprocessing


@register
class Timm(Pretrained):
    """A timm model's pooled features, without its classifier.

    Args:
        model: Its name, with or without `timm/`.
        image_size: The size at which it is made and run, whatever it was trained at.
        weights: A local file of its weights, in place of the download.
    """

    tunable = True

    def __init__(
        self,
        model: str = "vit_small_patch14_dinov2.lvd142m",
        image_size: int = IMAGE_SIZE,
        weights: Place = None,
    ) -> None:
        super().__init__(weights)
        self.model = model.removeprefix("timm/")
        self.image_size = image_size

    @property
    def name(self) -> str:
        return self.model

    def download(self) -> str:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError

        release = self._release()
        if release.hf_hub_id:
            try:
                return hf_hub_download(release.hf_hub_id, "model.safetensors")
            except EntryNotFoundError:
                return hf_hub_download(release.hf_hub_id, "pytorch_model.bin")
        if not isinstance(release.url, str) or release.custom_load:
            raise UserError(
                f"timm has no PyTorch weights of {self.model} to fetch.\n"
                f"Give --data.backbone.weights {self.published_file}."
            )
        return fetch_weights(release.url)

    def load(self) -> nn.Module:
        import timm

        release = self._release()
        size: dict[str, Any] = {"img_size": self.image_size} if release.fixed_input_size else {}
        try:
            network = timm.create_model(
                self.model,
                pretrained=True,
                pretrained_cfg_overlay={"state_dict": self.read_weights(), "custom_load": False},
                num_classes=0,
                **size,
            )
        except (AssertionError, KeyError, RuntimeError, TypeError) as error:
            raise UserError(
                f"{self.model} could not be made for {self.image_size} pixels from "
                f"{self.weights_file}: {' '.join(str(error).split())[:200]}\n"
                f"Check the file, or set --data.backbone.image_size {release.input_size[-1]}."
            ) from error
        keep_first_convolution_in_float32(network)
        return with_preprocessing(network, release.mean, release.std, self.image_size)

    def layers(
        self, network: Any, images: Tensor, numbers: list[int], with_output: bool
    ) -> tuple[list[Layer], Any]:
        return timm_layers(network[-1], network[:-1](images), numbers, with_output)

    def _release(self) -> Any:
        import timm

        known = timm.list_pretrained()
        if not any(self.model in (name, name.partition(".")[0]) for name in known):
            raise UserError(
                f"--data.backbone: timm has no weights named {self.model}. "
                + suggestion(self.model, known)
            )
        return timm.get_pretrained_cfg(self.model)
