"""Views that are drawn at random, but always alike for one image."""

import hashlib
from abc import abstractmethod

import torch
from torch import Tensor

from brainalign._utils.seeds import derived_seed
from brainalign.augmentations.view import IMAGE_SIZE, View
from brainalign.errors import check_range
from brainalign.registry import register


class RandomView(View):
    """A view whose draw depends on the image's pixels, and not on its batch or the device.

    Args:
        seed: Chooses another draw for every image.
    """

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    @abstractmethod
    def apply_one(self, image: Tensor, generator: torch.Generator) -> Tensor:
        """Transform one image (3, height, width) on the CPU, drawing only from `generator`."""

    def apply(self, images: Tensor) -> Tensor:
        viewed = []
        for image in images.cpu():
            content = hashlib.sha256(image.byte().numpy().tobytes()).hexdigest()
            generator = torch.Generator().manual_seed(derived_seed(self.seed, content))
            viewed.append(self.apply_one(image, generator))
        return torch.stack(viewed).to(images)

    def named(self, name: str) -> str:
        return f"{name}_seed_{self.seed}" if self.seed else name


@register
class GaussianNoise(RandomView):
    """Independent noise on each pixel and colour, clipped.

    Args:
        std: In grey levels. NeuroBridge has 25, and HyFI 76.5, which is 0.3 of full scale.
    """

    def __init__(self, std: float = 25.0, seed: int = 0) -> None:
        super().__init__(seed)
        check_range("GaussianNoise: std", std, 0, 1000)
        self.std = std

    @property
    def name(self) -> str:
        return self.named(f"gaussian_noise_{self.std:g}")

    def apply_one(self, image: Tensor, generator: torch.Generator) -> Tensor:
        return image + self.std * torch.randn(image.shape, generator=generator, dtype=image.dtype)


@register
class ColourJitter(RandomView):
    """Random brightness, contrast, saturation and hue, in random order.

    Args:
        strength: The first three are scaled by a factor within this of 1.
        hue: The largest turn of the hue, as a fraction of the circle.
    """

    def __init__(self, strength: float = 0.4, hue: float = 0.1, seed: int = 0) -> None:
        super().__init__(seed)
        check_range("ColourJitter: strength", strength, 0, 1)
        check_range("ColourJitter: hue", hue, 0, 0.5)
        self.strength = strength
        self.hue = hue

    @property
    def name(self) -> str:
        return self.named(f"colour_jitter_{self.strength:g}_{self.hue:g}")

    def apply_one(self, image: Tensor, generator: torch.Generator) -> Tensor:
        from torchvision.transforms import functional

        *scalings, turn = (2 * torch.rand(4, generator=generator) - 1).tolist()
        amounts = [*(1 + self.strength * draw for draw in scalings), self.hue * turn]
        properties = "brightness", "contrast", "saturation", "hue"
        image = image / 255
        for step in torch.randperm(4, generator=generator).tolist():
            image = getattr(functional, f"adjust_{properties[step]}")(image, amounts[step])
        return 255 * image


@register
class RandomCrop(RandomView):
    """A 224-pixel square from a larger resize of the image.

    Args:
        size: The side of that resize.
    """

    def __init__(self, size: int = 336, seed: int = 0) -> None:
        super().__init__(seed)
        check_range("RandomCrop: size", size, IMAGE_SIZE, 4 * IMAGE_SIZE)
        self.input_size = size

    @property
    def name(self) -> str:
        return self.named(f"random_crop_{self.input_size}")

    def apply_one(self, image: Tensor, generator: torch.Generator) -> Tensor:
        room = self.input_size - IMAGE_SIZE + 1
        top, left = torch.randint(room, (2,), generator=generator).tolist()
        return image[:, top : top + IMAGE_SIZE, left : left + IMAGE_SIZE]
