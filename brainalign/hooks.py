"""A fast path that does not call a module would skip its hooks, so it has to ask first."""

from collections.abc import Iterable

from torch import nn

_KINDS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"


def any_hooks(modules: Iterable[nn.Module]) -> bool:
    return any(getattr(module, kind) for module in modules for kind in _KINDS)
