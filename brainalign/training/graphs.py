"""Replay a training step's kernels as one CUDA graph.

Launched one by one, the kernels of a small model leave a GPU mostly idle.
"""

import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from brainalign._utils.networks import any_hooks
from brainalign.data.batches import Batch
from brainalign.training.snapshot import Snapshot

log = logging.getLogger(__name__)

# A replay may differ from a plain step by this multiple of the gap between two plain steps.
_TIMES_THE_NOISE = 8
# One unit in bfloat16's last place.
_ROUNDING = 2**-8


class Step(NamedTuple):
    """A batch's loss, and its gradient for each learned parameter."""

    loss: Tensor
    gradients: tuple[Tensor | None, ...]


class CapturedStep(NamedTuple):
    """A graph, with the memory from which it reads a batch and to which it writes a step."""

    graph: torch.cuda.CUDAGraph
    inputs: Batch
    outputs: Step

    def replay(self, batch: Batch) -> Step:
        """Take the step for another batch of the same size."""
        for place, values in zip(self.inputs, batch, strict=True):
            if isinstance(place, Tensor) and isinstance(values, Tensor):
                place.copy_(values)
        self.graph.replay()
        return Step(self.outputs.loss.clone(), self.outputs.gradients)


class GraphReplay:
    """Gives a batch's loss and gradients, from a graph for each size of batch.

    A size's first batch runs plainly, which also warms its kernels up, and is then captured. Its
    second runs both ways, and the plain result counts. Only if the two agree is the graph used.
    """

    def __init__(self, model: nn.Module, batch_loss: Callable[[Batch], Tensor]) -> None:
        self._batch_loss = batch_loss
        self._layers = list(model.modules())
        self._settings = self._current_settings()
        self._parameters = [weight for weight in model.parameters() if weight.requires_grad]
        self._device = self._parameters[0].device
        self._pool = torch.cuda.graph_pool_handle()
        self._has_given_up = False
        # Both are keyed by the batch size.
        self._unproven: dict[int, CapturedStep] = {}
        self._proven: dict[int, CapturedStep] = {}

    @property
    def n_graphs(self) -> int:
        """The number of batch sizes whose steps are replayed."""
        return len(self._proven)

    def holds(self) -> bool:
        """Tell whether the graphs are still valid. They miss hooks, and changes to the model."""
        hooked = any_hooks(self._layers) or any(
            weight._backward_hooks or weight._post_accumulate_grad_hooks
            for weight in self._parameters
        )
        return not hooked and self._current_settings() == self._settings

    def step(self, batch: Batch) -> Step:
        """Compute a batch's loss and gradients. The next step overwrites the gradients."""
        size = len(batch.signals)
        if size in self._proven:
            return self._proven[size].replay(batch)
        with _on_capture_stream(self._device):
            if size in self._unproven:
                return self._prove(self._unproven.pop(size), batch)
            plain = self._plain_step(batch)
            if not self._has_given_up and self._has_room():
                self._try_to_capture(batch)
            return plain

    def hand_over(self, gradients: tuple[Tensor | None, ...]) -> None:
        """Put a step's gradients where the optimiser looks for them."""
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient

    def _plain_step(self, batch: Batch) -> Step:
        # A cast of the weights that an earlier pass has left would be frozen into a graph.
        torch.clear_autocast_cache()
        loss = self._batch_loss(batch)
        with torch.autocast(self._device.type, enabled=False):
            found = torch.autograd.grad(loss, self._parameters, allow_unused=True)
        # The fused optimiser needs each gradient laid out like its parameter.
        gradients = tuple(
            gradient if gradient is None else gradient.contiguous() for gradient in found
        )
        return Step(loss.detach(), gradients)

    def _try_to_capture(self, batch: Batch) -> None:
        inputs = Batch._make(part.clone() if isinstance(part, Tensor) else part for part in batch)
        before = Snapshot(self._layers, self._device)
        try:
            # Waiting for the device is the usual fault. A wait inside a capture makes PyTorch's
            # allocator keep memory for good, so one more plain step looks for waits first.
            with _waiting_refused():
                self._plain_step(inputs)
            before.restore()
            graph = torch.cuda.CUDAGraph()
            with _capturing(graph, self._pool, self._device):
                outputs = self._plain_step(inputs)
            self._unproven[len(batch.signals)] = CapturedStep(graph, inputs, outputs)
        except Exception as error:
            # This very step has just run plainly, so the error is not the model's.
            first_line = str(error).strip().partition("\n")[0]
            self._give_up(f"it could not be captured: {first_line[:120]}")
        before.restore()

    def _prove(self, captured: CapturedStep, batch: Batch) -> Step:
        """Take a step both ways, keep the graph if they agree, and return the plain result."""
        before = Snapshot(self._layers, self._device)

        def outcome(take_step: Callable[[Batch], Step]) -> tuple[Step, list[Tensor]]:
            before.restore()
            step = take_step(batch)
            gradients = (gradient.clone() for gradient in step.gradients if gradient is not None)
            return step, [step.loss, *gradients, *Snapshot(self._layers, self._device).values]

        try:
            replayed = outcome(captured.replay)[1]
        except RuntimeError:
            replayed = []
        plain, expected = outcome(self._plain_step)
        if (gaps := _gaps(replayed, expected)).any():
            # Some kernels add in any order. Only then may a replay differ, and about as much.
            plain, again = outcome(self._plain_step)
            noise = _gaps(again, expected)
            if not (noise.any() and (gaps <= _TIMES_THE_NOISE * noise + _ROUNDING).all()):
                self._give_up("its first replay differed from a plain step")
                return plain
        self._proven[len(batch.signals)] = captured
        return plain

    def _give_up(self, cause: str) -> None:
        log.warning("Training goes on with plain steps, and no CUDA graph, since %s.", cause)
        self._has_given_up = True
        self._unproven.clear()
        self._proven.clear()

    def _has_room(self) -> bool:
        """Tell whether there is memory for a graph, beside what plain steps have reserved."""
        return torch.cuda.mem_get_info(self._device)[0] > torch.cuda.memory_reserved(self._device)

    def _current_settings(self) -> list[object]:
        """List what a graph freezes: each layer's options, its children and its memory."""
        plain = (bool, int, float, str)
        return [
            [
                [
                    value
                    for name, value in vars(layer).items()
                    if type(value) in plain and name[0] != "_"
                ],
                [id(child) for child in layer.children()],
                [
                    (tensor.data_ptr(), tensor.requires_grad)
                    for tensor in (*layer.parameters(recurse=False), *layer.buffers(recurse=False))
                ],
            ]
            for layer in self._layers
        ]


def _gaps(found: list[Tensor], expected: list[Tensor]) -> Tensor:
    """Measure each found tensor's distance from the expected one, relative to its length."""
    if [tensor.shape for tensor in found] != [tensor.shape for tensor in expected]:
        return torch.full((len(expected),), math.inf)
    pairs = zip(found, expected, strict=True)
    return torch.tensor(
        [
            0 if a.equal(b) else float(a.double().dist(b.double()) / b.double().norm())
            for a, b in pairs
        ]
    )


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Any, device: torch.device) -> Iterator[None]:
    """Capture the current stream's work, and end the capture wherever it fails.

    `torch.cuda.graph` leaves the stream capturing if the start fails, and empties the allocator's
    cache, which a study would pay for in every run.
    """
    generators = [
        (generator, generator.clone_state())
        for generator in torch.cuda.default_generators
        if generator.device == device
    ]
    try:
        # The thread that reads batches ahead may go on pinning memory.
        graph.capture_begin(pool, capture_error_mode="thread_local")
        yield
        graph.capture_end()
    except BaseException:
        # Ending a spoiled capture raises an error, but does end it.
        with suppress(RuntimeError):
            graph.capture_end()
        # PyTorch 2.11 leaves a generator in capture mode, in which it refuses to draw.
        for generator, state in generators:
            generator.graphsafe_set_state(state)
        raise


@contextmanager
def _waiting_refused() -> Iterator[None]:
    """Raise an error if the host waits for the device.

    This must never enclose a capture, in which PyTorch itself waits from version 2.12 on.
    """
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)


@contextmanager
def _on_capture_stream(device: torch.device) -> Iterator[None]:
    """Queue work on the stream for captures, in order with the work before and after it."""
    current, side = torch.cuda.current_stream(device), _capture_stream(device)
    side.wait_stream(current)
    with torch.cuda.stream(side):
        yield
    current.wait_stream(side)


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Return the stream that all runs share, since cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device)
