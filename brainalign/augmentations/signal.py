"""Augmentations of training responses. Each takes a whole batch, on the device."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.distributions import Beta
from torch.nn.functional import avg_pool1d

from brainalign.errors import UserError, check_range
from brainalign.registry import Plugin, register


class Augmentation(Plugin, ABC):
    """A random change to training responses. Validation and test data never get it.

    Args:
        once: Draw it once before training, and not anew at every step.
    """

    kind = "augmentation"
    # Whether it needs all subjects' responses to an image in one batch.
    needs_groups = False

    def __init__(self, once: bool = False) -> None:
        self.once = once

    @abstractmethod
    def apply(self, signals: Tensor) -> Tensor:
        """(batch, n_chans, n_times) to a new tensor of that shape, using torch's generator."""

    def apply_knowing(self, signals: Tensor, subjects: Tensor, targets: Tensor) -> Tensor:
        """The same, given also each row's subject and image (batch,)."""
        return self.apply(signals)


@register
class Smoothing(Augmentation):
    """A centred moving average on some channels. Its window shrinks at the ends.

    Args:
        probability: Each channel's chance of it.
        width: The odd number of samples averaged.
    """

    def __init__(self, probability: float = 0.3, width: int = 5, once: bool = False) -> None:
        super().__init__(once)
        check_range("Smoothing: probability", probability, 0, 1)
        if width < 1 or width % 2 == 0:
            raise UserError(f"Smoothing: width must be odd and positive, not {width}.")
        self.probability = probability
        self.width = width

    def apply(self, signals: Tensor) -> Tensor:
        smooth = avg_pool1d(signals, self.width, 1, self.width // 2, count_include_pad=False)
        return torch.where(_some_channels(signals, self.probability), smooth, signals)


@register
class TimeShift(Augmentation):
    """A circular shift of each response.

    Args:
        max_samples: The largest shift, either way.
    """

    def __init__(self, max_samples: int = 5, once: bool = False) -> None:
        super().__init__(once)
        check_range("TimeShift: max_samples", max_samples, 0, 10**6)
        self.max_samples = max_samples

    def apply(self, signals: Tensor) -> Tensor:
        n_times, device, most = signals.shape[2], signals.device, self.max_samples
        shifts = torch.randint(-most, most + 1, (len(signals), 1, 1), device=device)
        sources = (torch.arange(n_times, device=device) - shifts) % n_times
        return signals.gather(2, sources.expand_as(signals))


@register
class SignalNoise(Augmentation):
    """White Gaussian noise.

    Args:
        std: Its size, in the units of the whitened signals.
    """

    def __init__(self, std: float = 0.001, once: bool = False) -> None:
        super().__init__(once)
        self.std = std

    def apply(self, signals: Tensor) -> Tensor:
        return signals.add(torch.randn_like(signals), alpha=self.std)


@register
class ChannelDropout(Augmentation):
    """Some channels at zero. The others are not rescaled.

    Args:
        probability: Each channel's chance of it.
    """

    def __init__(self, probability: float = 0.1, once: bool = False) -> None:
        super().__init__(once)
        check_range("ChannelDropout: probability", probability, 0, 1)
        self.probability = probability

    def apply(self, signals: Tensor) -> Tensor:
        return signals.masked_fill(_some_channels(signals, self.probability), 0)


@register
class SubjectMixing(Augmentation):
    """Each response blended with another subject's response to the same image.

    Args:
        alpha: The other's share is drawn from Beta(alpha, alpha).
    """

    needs_groups = True

    def __init__(self, alpha: float = 0.5) -> None:
        super().__init__()
        check_range("SubjectMixing: alpha", alpha, 0.01, 1000)
        self.alpha = alpha

    def apply(self, signals: Tensor) -> Tensor:
        """As if each row were another subject's response to one image."""
        rows = torch.arange(len(signals), device=signals.device)
        return self.apply_knowing(signals, rows, torch.zeros_like(rows))

    def apply_knowing(self, signals: Tensor, subjects: Tensor, targets: Tensor) -> Tensor:
        fitting = (targets[:, None] == targets) & (subjects[:, None] != subjects)
        draws = torch.rand(fitting.shape, device=signals.device).where(fitting, -1)
        alpha = signals.new_full((len(signals),), self.alpha)
        shares = Beta(alpha, alpha, validate_args=False).sample() * fitting.any(1)
        return torch.lerp(signals, signals[draws.argmax(1)], shares[:, None, None])


def _some_channels(signals: Tensor, probability: float) -> Tensor:
    """A mask (batch, n_chans, 1)."""
    return torch.rand(*signals.shape[:2], 1, device=signals.device) < probability
