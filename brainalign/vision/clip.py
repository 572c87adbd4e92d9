"""The image and text towers of open_clip."""

from collections.abc import Callable
from functools import cached_property
from itertools import starmap, zip_longest
from typing import Any

import torch
from torch import Tensor, nn

from brainalign.config.effects import Place
from brainalign.errors import UserError, suggestion
from brainalign.registry import register
from brainalign.vision import clip_resnet
from brainalign.vision.backbone import Layer
from brainalign.vision.layers import timm_layers
from brainalign.vision.precision import keep_first_convolution_in_float32
from brainalign.vision.pretrained import Pretrained, with_preprocessing


@register
class OpenCLIP(Pretrained):
    """A CLIP model, fetched by name from Hugging Face.

    Args:
        model: An open_clip architecture.
        pretrained: One of its sets of weights, which also sets pixel statistics and QuickGELU.
        weights: A local file of those weights, in place of the download.
    """

    tunable = True

    def __init__(
        self, model: str = "RN50", pretrained: str = "openai", weights: Place = None
    ) -> None:
        super().__init__(weights)
        self.model = model
        self.pretrained = pretrained

    @property
    def name(self) -> str:
        return self.model

    @property
    def cpu_batch_size(self) -> int:
        # An image has only 50 tokens, so a small batch would spend its time reading the weights.
        return 32 if "ViT-B-32" in self.model else super().cpu_batch_size

    @property
    def published_file(self) -> str:
        if not (repository := self._release.get("hf_hub", "").rpartition("/")[0]):
            return super().published_file
        return f"the open_clip_model.safetensors from https://huggingface.co/{repository}"

    def download(self) -> str:
        from open_clip.pretrained import download_pretrained

        return download_pretrained(self._release)

    def load(self) -> nn.Module:
        from open_clip import get_model_config
        from open_clip.model import _build_vision_tower
        from open_clip.modified_resnet import ModifiedResNet

        release, config = self._release, get_model_config(self.model)
        # open_clip's public way builds and fills the text tower too.
        tower = _build_vision_tower(
            config["embed_dim"],
            config["vision_cfg"] | {"output_tokens": False},
            quick_gelu=release.get("quick_gelu") or config.get("quick_gelu", False),
        )
        self.fill(tower, self.read_weights("visual."))
        if isinstance(tower, ModifiedResNet):
            clip_resnet.speed_up(tower)
        else:
            keep_first_convolution_in_float32(tower)
        tower.to(memory_format=torch.channels_last)
        return with_preprocessing(tower, release["mean"], release["std"], tower.image_size)

    def load_text(self, device: torch.device) -> Callable[[list[str]], Tensor]:
        from open_clip import get_model_config, get_tokenizer
        from open_clip.model import _build_text_tower

        config = get_model_config(self.model)
        settings = config["text_cfg"]
        # Other towers are not causal, or need their tokenizer's files.
        if settings.keys() - {"context_length", "vocab_size", "width", "heads", "layers"}:
            return super().load_text(device)
        quick_gelu = self._release.get("quick_gelu") or config.get("quick_gelu", False)
        tower = _build_text_tower(config["embed_dim"], settings, quick_gelu)
        parts = ("token_embedding", "positional_embedding", "transformer", "ln_final", "text_proj")
        weights = self.read_weights("text.") or self.read_weights()
        self.fill(tower, {name: weights[name] for name in weights if name.startswith(parts)})
        tokenizer = get_tokenizer(self.model)
        causal_mask = tower.eval().to(device).attn_mask

        def embed(sentences: list[str]) -> Tensor:
            tokens = tokenizer(sentences, context_length=tower.context_length + 1)
            lengths = tokens.argmax(1) + 1
            if lengths.max() > tower.context_length:
                raise UserError(
                    f"Text: {self.name} reads up to {tower.context_length - 2} tokens, and this "
                    f"has more: {sentences[lengths.argmax()][:60]!r}... Shorten it."
                )
            # No token sees those after it, so the padding need not be computed.
            longest = int(lengths.max())
            # open_clip 3 does not cut its mask to the sentences' length.
            tower.attn_mask = causal_mask[:longest, :longest]
            return tower(tokens[:, :longest].to(device))

        return embed

    def layers(
        self, network: Any, images: Tensor, numbers: list[int], with_output: bool
    ) -> tuple[list[Layer], Any]:
        tower, images = network[-1], network[:-1](images)
        if hasattr(tower, "trunk"):
            layers, output = timm_layers(tower.trunk, images, numbers, with_output)
            return layers, tower.head(output) if with_output else None
        found = tower.forward_intermediates(
            images,
            indices=numbers,
            stop_early=not with_output,
            intermediates_only=not with_output,
            output_extra_tokens=True,
        )
        maps = found["image_intermediates"]
        tokens = [prefix[:, 0] for prefix in found.get("image_intermediates_prefix", [])]
        return list(starmap(Layer, zip_longest(maps, tokens))), found.get("image_features")

    @cached_property
    def _release(self) -> dict[str, Any]:
        """Look up the weights' place, and the pixel statistics and activation of their training."""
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
