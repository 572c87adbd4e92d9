"""CUDA graphs' rules on a CPU: operators are taped once, and repeated on the same memory.

It shows what a graph would freeze or refuse. It cannot show a fault in streams or memory pools.
"""

from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from brainalign.training import graphs, steps

aten = torch.ops.aten


class NotCapturableError(RuntimeError):
    pass


class TapedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self._tape = []

    def capture_begin(self, *_, **__):
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if needs_the_host(operator, args):
            raise NotCapturableError(str(operator))
        given = as_they_are_now((args, kwargs or {}))
        result = operator(*args, **(kwargs or {}))
        if not (operator.is_view or Tag.inplace_view in operator.tags):
            self._tape.append((operator, *given, as_they_are_now(result)))
        return result

    @torch.no_grad()
    def replay(self):
        with torch.autocast("cpu", enabled=False):
            for operator, args, kwargs, places in self._tape:
                results = operator(*args, **kwargs)
                for place, values in zip(tree_leaves(places), tree_leaves(results), strict=True):
                    if isinstance(place, Tensor) and place.data_ptr() != values.data_ptr():
                        place.copy_(values)


def as_they_are_now(values):
    """The same memory, in shapes that later operators cannot change."""
    return tree_map_only(Tensor, Tensor.detach, values)


def needs_the_host(operator, args):
    if operator in (aten.index.Tensor, aten.index_put_.default):
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    if operator is aten.lift_fresh.default:
        return args[0].ndim > 0
    return bool({Tag.data_dependent_output, Tag.dynamic_output_shape} & set(operator.tags))


def put_in(patch):
    """Have the CPU take its steps as a GPU does."""
    patch(steps, "_TUNED_DEVICE", "cpu")
    patch(graphs, "_on_capture_stream", nullcontext)
    patch(graphs, "_waiting_refused", nullcontext)
    patch(torch.cuda, "CUDAGraph", TapedGraph)
    patch(torch.cuda, "graph_pool_handle", SimpleNamespace)
    patch(torch.cuda, "is_bf16_supported", lambda **_: True)
    patch(graphs.GraphReplay, "_has_room", lambda _: True)
