"""What every vision backbone offers."""

import hashlib
from abc import ABC, abstractmethod

import torch
from torch import nn

from brainalign.augmentations.view import IMAGE_SIZE
from brainalign.files import digest
from brainalign.registry import Plugin, to_recipe


class Backbone(Plugin, ABC):
    """A frozen image model. Its constructor only notes options: `load` does the work."""

    kind = "backbone"
    # Whether its features are as good in float16, which a GPU then uses.
    tunable = False

    @property
    def name(self) -> str:
        """What folders of ready features call this model."""
        return type(self).__name__

    @abstractmethod
    def load(self) -> nn.Module:
        """A network from RGB images (batch, 3, 224, 224) in 0 to 1, to features (batch, width)."""

    def fingerprint(self) -> str:
        """Identifies the options, the weights and the output. Override it if loading is slow."""
        network = self.load().eval()
        content = hashlib.sha256()
        for tensor in network.state_dict().values():
            content.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
        probe = torch.rand(1, 3, IMAGE_SIZE, IMAGE_SIZE, generator=torch.Generator().manual_seed(0))
        with torch.no_grad():
            content.update(network(probe).half().numpy().tobytes())
        return digest([to_recipe(self), content.hexdigest()])
