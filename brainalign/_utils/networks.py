"""Look at a network without changing it."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Evaluation mode, after which each layer is back in its own mode."""
    modes = [(layer, layer.training) for layer in network.modules()]
    network.eval()
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training


_KINDS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"


def any_hooks(modules: Iterable[nn.Module]) -> bool:
    """A fast path that does not call a module would skip its hooks, so it has to ask first."""
    return any(getattr(module, kind) for module in modules for kind in _KINDS)


def weights_digest(network: nn.Module, *more: Tensor) -> str:
    """Of its parameters, its buffers and further tensors. Cache keys rest on these bytes."""
    content = hashlib.sha256()
    for tensor in (*network.state_dict().values(), *more):
        content.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return content.hexdigest()
