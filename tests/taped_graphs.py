"""A stand-in for CUDA on a CPU: operators are taped once, and repeated on the same memory.

Its captures keep the rules of every PyTorch that we allow:

- PyTorch itself waits for the device in `capture_begin` (2.12 and 2.13), and at a capture's first
  random draw (2.14). That is an error only under `set_sync_debug_mode("error")`.
- Any other wait spoils a capture, whose `capture_end` then raises.
- Until a capture has ended well, the generator refuses to draw outside it (2.11).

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


class Cuda:
    """The state of the device, and the place at which a test has a capture fail."""

    def __init__(self):
        self.refusal = None
        self.is_capturing = False
        self.generator = Generator()
        self.pytorchs_waits = []
        self.n_spoiled = 0
        self.fails_at = None
        self.failure = RuntimeError

    def get_sync_debug_mode(self):
        return "error" if self.refusal else "default"

    def set_sync_debug_mode(self, mode):
        if self.refusal:
            self.refusal.__exit__(None, None, None)
        self.refusal = RefuseWaiting().__enter__() if mode == "error" else None

    def wait(self, place):
        if self.refusal:
            raise RuntimeError("called a synchronizing CUDA operation")
        self.pytorchs_waits.append(place)

    def reach(self, place):
        if place == self.fails_at:
            self.fails_at = None
            raise self.failure(f"CUDA failed {place}")


class Generator:
    device = torch.device("cpu")
    is_in_capture_mode = False

    def clone_state(self):
        return Generator()

    def graphsafe_set_state(self, state):
        self.is_in_capture_mode = state.is_in_capture_mode


class RefuseWaiting(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if needs_the_host(operator, args):
            raise RuntimeError("called a synchronizing CUDA operation")
        return operator(*args, **(kwargs or {}))


class TapedGraph(TorchDispatchMode):
    def __init__(self, cuda):
        super().__init__()
        self._cuda, self._tape = cuda, []
        self._has_drawn = self._is_spoiled = False

    def capture_begin(self, pool=None, capture_error_mode="global"):
        self._cuda.generator.is_in_capture_mode = True
        self._cuda.reach("before the start")
        self.__enter__()
        self._cuda.is_capturing = True
        self._cuda.wait("capture_begin")
        self._cuda.reach("after the start")

    def capture_end(self):
        if not self._cuda.is_capturing:
            raise RuntimeError("the stream is not capturing")
        self.__exit__(None, None, None)
        self._cuda.is_capturing = False
        if self._is_spoiled:
            self._cuda.n_spoiled += 1
            raise RuntimeError("operation failed due to a previous error during capture")
        self._cuda.reach("at the end")
        self._cuda.generator.is_in_capture_mode = False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        try:
            self._check(operator, args)
        except BaseException:
            self._is_spoiled = True
            raise
        given = as_they_are_now((args, kwargs or {}))
        result = operator(*args, **(kwargs or {}))
        if not (operator.is_view or Tag.inplace_view in operator.tags):
            self._tape.append((operator, *given, as_they_are_now(result)))
        return result

    def _check(self, operator, args):
        if needs_the_host(operator, args):
            raise NotCapturableError(str(operator))
        if Tag.nondeterministic_seeded in operator.tags and not self._has_drawn:
            self._has_drawn = True
            self._cuda.wait("the first draw")
            self._cuda.reach("at the first draw")
        if "backward" in str(operator):
            self._cuda.reach("in the backward pass")

    @torch.no_grad()
    def replay(self):
        self._cuda.reach("in the first replay")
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
    """Have the CPU take its steps as a GPU does, and return the stand-in's state."""
    cuda = Cuda()
    patch(steps, "_TUNED_DEVICE", "cpu")
    patch(graphs, "_on_capture_stream", nullcontext)
    patch(graphs.GraphReplay, "_has_room", lambda _: True)
    patch(torch.cuda, "CUDAGraph", lambda: TapedGraph(cuda))
    patch(torch.cuda, "get_sync_debug_mode", cuda.get_sync_debug_mode)
    patch(torch.cuda, "set_sync_debug_mode", cuda.set_sync_debug_mode)
    patch(torch.cuda, "default_generators", (cuda.generator,))
    patch(torch.cuda, "graph_pool_handle", SimpleNamespace)
    patch(torch.cuda, "is_bf16_supported", lambda **_: True)
    return cuda
