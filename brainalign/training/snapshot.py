"""All that a training step may change besides the weights, so that it can be taken twice."""

import hashlib
import random
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_PLAIN = (bool, int, float, str, type(None))


class Snapshot:
    """The generators, and each layer's buffers and its attributes that are tensors or numbers."""

    def __init__(self, parts: list[nn.Module], device: torch.device) -> None:
        self._device = device
        self._generators: tuple[Any, Any, Tensor] = (
            random.getstate(),
            np.random.get_state(),
            torch.get_rng_state(),
        )
        self._on_gpu = torch.cuda.get_rng_state(device) if device.type == "cuda" else None
        self._entries: list[tuple[dict[str, Any], str, Any, Any]] = [
            (place, name, value, value.detach().clone() if isinstance(value, Tensor) else None)
            for part in parts
            for place in (vars(part), part._buffers)
            for name, value in place.items()
            if isinstance(value, (Tensor, *_PLAIN))
        ]

    @property
    def values(self) -> list[Tensor]:
        """The tensors' contents, and a digest of the numbers and of the host's generators.

        Python's draws and counts stand still in a graph, so the digest shows them at once.
        """
        numbers = [value for _, _, value, _ in self._entries if isinstance(value, int | float)]
        python, numpy, host = self._generators
        exact = hashlib.sha256(
            repr([numbers, python, numpy[1].tolist(), numpy[2:], host.tolist()]).encode()
        )
        contents = [content for *_, content in self._entries if content is not None]
        return [*contents, torch.tensor(list(exact.digest()))]

    def restore(self) -> None:
        for place, name, value, content in self._entries:
            place[name] = value
            if isinstance(value, Tensor):
                value.data.copy_(content)
        random.setstate(self._generators[0])
        np.random.set_state(self._generators[1])
        torch.set_rng_state(self._generators[2])
        if self._on_gpu is not None:
            torch.cuda.set_rng_state(self._on_gpu, self._device)
