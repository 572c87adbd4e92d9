"""A training step's kernels as one CUDA graph. Launched singly, they leave a GPU mostly idle."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from brainalign.data.batches import Batch


class Step(NamedTuple):
    loss: Tensor
    gradients: tuple[Tensor | None, ...]


class Replay:
    """Gives a batch's loss and gradients, from a graph for each size of batch.

    A size's first batch runs plainly, which also warms its kernels up. Its second is recorded. No
    step is run twice, so the random draws and running statistics are those of plain training.
    """

    def __init__(self, model: nn.Module, batch_loss: Callable[[Batch], Tensor]) -> None:
        self._batch_loss = batch_loss
        self._parts = list(model.modules())
        self._settings = self._current_settings()
        self.parameters = [own for own in model.parameters() if own.requires_grad]
        self._device = self.parameters[0].device
        self._pool = torch.cuda.graph_pool_handle()
        self._warm: set[int] = set()
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Batch, Step]] = {}

    def holds(self) -> bool:
        """A graph would miss hooks, and any change to the model since this was made."""
        hooked = any(
            part._forward_hooks or part._forward_pre_hooks or part._backward_hooks
            for part in self._parts
        ) or any(own._backward_hooks or own._post_accumulate_grad_hooks for own in self.parameters)
        return not hooked and self._current_settings() == self._settings

    def step(self, batch: Batch) -> Step:
        """The gradients are overwritten by the next step."""
        size = len(batch.signals)
        if size not in self._graphs:
            with on_stream(self._device, "capture"):
                if size not in self._warm or not self._has_room():
                    self._warm.add(size)
                    return self._run(batch)
                self._graphs[size] = self._record(batch)
        graph, inputs, outputs = self._graphs[size]
        for place, values in zip(inputs, batch, strict=True):
            if isinstance(place, Tensor):
                place.copy_(values)
        graph.replay()
        return Step(outputs.loss.clone(), outputs.gradients)

    def _run(self, batch: Batch) -> Step:
        loss = self._batch_loss(batch)
        with torch.autocast("cuda", enabled=False):
            gradients = torch.autograd.grad(loss, self.parameters, allow_unused=True)
        # The fused optimiser needs each gradient laid out like its parameter.
        laid_out = (own if own is None else own.contiguous() for own in gradients)
        return Step(loss.detach(), tuple(laid_out))

    def _record(self, batch: Batch) -> tuple[torch.cuda.CUDAGraph, Batch, Step]:
        inputs = Batch._make(own.clone() if isinstance(own, Tensor) else own for own in batch)
        graph = torch.cuda.CUDAGraph()
        # Not torch.cuda.graph, which waits for the device and empties its cache.
        graph.capture_begin(self._pool, capture_error_mode="thread_local")
        try:
            outputs = self._run(inputs)
        finally:
            graph.capture_end()
        return graph, inputs, outputs

    def _has_room(self) -> bool:
        """A graph cannot use the memory that plain steps have reserved."""
        return torch.cuda.mem_get_info(self._device)[0] > torch.cuda.memory_reserved(self._device)

    def _current_settings(self) -> list[object]:
        plain = (bool, int, float, str)
        return [
            [
                [own for name, own in vars(part).items() if type(own) in plain and name[0] != "_"],
                [id(child) for child in part.children()],
                [
                    (own.data_ptr(), own.requires_grad)
                    for own in (*part._parameters.values(), *part._buffers.values())
                    if own is not None
                ],
            ]
            for part in self._parts
        ]


@contextmanager
def on_stream(device: torch.device, name: str) -> Iterator[None]:
    """Queue work on another stream, after what came before and ahead of what comes next."""
    ours, other = torch.cuda.current_stream(device), _stream(device, name)
    other.wait_stream(ours)
    with torch.cuda.stream(other):
        yield
    ours.wait_stream(other)


def side_by_side(
    first: Callable[[], Tensor], second: Callable[[], Tensor], device: torch.device
) -> tuple[Tensor, Tensor]:
    """While a graph is recorded, make two independent parts branches that can overlap."""
    if device.type != "cuda" or torch.cuda.current_stream(device) != _stream(device, "capture"):
        return first(), second()
    ours, other = torch.cuda.current_stream(device), _stream(device, "branch")
    other.wait_stream(ours)
    with torch.cuda.stream(other):
        result = first()
    result.record_stream(ours)
    results = result, second()
    ours.wait_stream(other)
    return results


@cache
def _stream(device: torch.device, name: str) -> torch.cuda.Stream:
    """One for all runs, since cuBLAS keeps a workspace for each."""
    return torch.cuda.Stream(device)
