"""A training step's kernels as one CUDA graph. Launched singly, they leave a GPU mostly idle."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from brainalign._utils.networks import any_hooks
from brainalign.data.batches import Batch


class Step(NamedTuple):
    loss: Tensor
    gradients: tuple[Tensor | None, ...]


class GraphReplay:
    """Gives a batch's loss and gradients, from a graph for each size of batch.

    A size's first batch runs plainly, which also warms its kernels up. Its second is recorded. No
    step is run twice, so the random draws and running statistics are those of plain training.
    """

    def __init__(self, model: nn.Module, batch_loss: Callable[[Batch], Tensor]) -> None:
        self._batch_loss = batch_loss
        self._parts = list(model.modules())
        self._settings = self._current_settings()
        self._parameters = [weight for weight in model.parameters() if weight.requires_grad]
        self._device = self._parameters[0].device
        self._pool = torch.cuda.graph_pool_handle()
        self._warm: set[int] = set()
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Batch, Step]] = {}

    def holds(self) -> bool:
        """A graph would miss hooks, and any change to the model since this was made."""
        hooked = any_hooks(self._parts) or any(
            weight._backward_hooks or weight._post_accumulate_grad_hooks
            for weight in self._parameters
        )
        return not hooked and self._current_settings() == self._settings

    def step(self, batch: Batch) -> Step:
        """The gradients are overwritten by the next step."""
        size = len(batch.signals)
        if size not in self._graphs:
            with _on_capture_stream(self._device):
                if size not in self._warm or not self._has_room():
                    self._warm.add(size)
                    return self._run(batch)
                self._graphs[size] = self._record(batch)
        graph, inputs, outputs = self._graphs[size]
        for place, values in zip(inputs, batch, strict=True):
            if isinstance(place, Tensor) and isinstance(values, Tensor):
                place.copy_(values)
        graph.replay()
        return Step(outputs.loss.clone(), outputs.gradients)

    def hand_over(self, gradients: tuple[Tensor | None, ...]) -> None:
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient

    def _run(self, batch: Batch) -> Step:
        loss = self._batch_loss(batch)
        with torch.autocast(self._device.type, enabled=False):
            found = torch.autograd.grad(loss, self._parameters, allow_unused=True)
        # The fused optimiser needs each gradient laid out like its parameter.
        gradients = tuple(
            gradient if gradient is None else gradient.contiguous() for gradient in found
        )
        return Step(loss.detach(), gradients)

    def _record(self, batch: Batch) -> tuple[torch.cuda.CUDAGraph, Batch, Step]:
        inputs = Batch._make(part.clone() if isinstance(part, Tensor) else part for part in batch)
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
                [
                    value
                    for name, value in vars(part).items()
                    if type(value) in plain and name[0] != "_"
                ],
                [id(child) for child in part._modules.values()],
                [
                    (tensor.data_ptr(), tensor.requires_grad)
                    for tensor in (*part._parameters.values(), *part._buffers.values())
                    if tensor is not None
                ],
            ]
            for part in self._parts
        ]


@contextmanager
def _on_capture_stream(device: torch.device) -> Iterator[None]:
    """Queue work there, after what came before and ahead of what comes next."""
    ours, other = torch.cuda.current_stream(device), _capture_stream(device)
    other.wait_stream(ours)
    with torch.cuda.stream(other):
        yield
    ours.wait_stream(other)


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all runs, since cuBLAS keeps a workspace for each."""
    return torch.cuda.Stream(device)
