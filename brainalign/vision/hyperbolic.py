"""The image towers of MERU and HyCoCLIP, whose weights are CC BY-NC."""

from collections import OrderedDict
from functools import partial
from typing import Literal

from torch import nn

from brainalign.augmentations.view import IMAGE_SIZE
from brainalign.config.effects import Place
from brainalign.registry import register
from brainalign.vision.precision import keep_first_convolution_in_float32
from brainalign.vision.pretrained import Pretrained, fetch_weights, with_preprocessing

# Width, depth and heads. Unlike timm's small ViT, theirs has 12 heads.
_SHAPES = {"small": (384, 12, 12), "base": (768, 12, 12), "large": (1024, 24, 16)}
_FEATURE_WIDTH = 512


class _HyperbolicViT(Pretrained):
    """The projected class token, before any lift."""

    size: str

    @property
    def name(self) -> str:
        return f"{type(self).__name__}-ViT-{self.size[0].upper()}"

    def load(self) -> nn.Module:
        from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
        from timm.models import VisionTransformer

        width, depth, heads = _SHAPES[self.size]
        visual = VisionTransformer(
            patch_size=16,
            num_classes=0,
            global_pool="token",
            embed_dim=width,
            depth=depth,
            num_heads=heads,
            norm_layer=partial(nn.LayerNorm, eps=1e-5),
        )
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            visual=visual, visual_proj=nn.Linear(width, _FEATURE_WIDTH, bias=False)
        )
        tower = nn.Sequential(layers)
        self.fill(
            tower, {k: v for k, v in self.read_weights().items() if k.split(".")[0] in layers}
        )
        keep_first_convolution_in_float32(tower)
        return with_preprocessing(tower, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, IMAGE_SIZE)


@register
class MERU(_HyperbolicViT):
    """MERU's image tower (Desai et al. 2023).

    Args:
        size: Which ViT.
        weights: A local copy of its checkpoint, in place of the download.
    """

    tunable = True

    def __init__(
        self, size: Literal["small", "base", "large"] = "small", weights: Place = None
    ) -> None:
        super().__init__(weights)
        self.size = size

    def download(self) -> str:
        return fetch_weights(f"https://dl.fbaipublicfiles.com/meru/meru_vit_{self.size[0]}.pth")


@register
class HyCoCLIP(_HyperbolicViT):
    """HyCoCLIP's image tower (Pal et al. 2024).

    Args:
        size: Which ViT.
        weights: A local copy of its checkpoint, in place of the download.
    """

    tunable = True

    def __init__(self, size: Literal["small", "base"] = "small", weights: Place = None) -> None:
        super().__init__(weights)
        self.size = size

    def download(self) -> str:
        from huggingface_hub import hf_hub_download

        return hf_hub_download("avik-pal/hycoclip", f"hycoclip_vit_{self.size[0]}.pth")
