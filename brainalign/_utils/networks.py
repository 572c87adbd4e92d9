"""Look at a network without changing it."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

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


def as_built(network: nn.Module, options: dict[str, Any]) -> dict[str, Any]:
    """The options, with each factory replaced by the part that `network` keeps under its name.

    A plain `ModuleList` holds parts that one factory made. A subclass of it is a list of options.
    """

    def described(part: Any) -> Any:
        if type(part) is nn.ModuleList:
            return described(part[0])
        return list(part) if isinstance(part, nn.ModuleList) else part

    children = dict(network.named_children())
    return {name: value and described(children.get(name, value)) for name, value in options.items()}
