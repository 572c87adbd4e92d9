"""A training step's kernels as one CUDA graph. Launched singly, they leave a GPU mostly idle."""

import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from brainalign._utils.networks import any_hooks
from brainalign.data.batches import Batch
from brainalign.training.snapshot import Snapshot

log = logging.getLogger(__name__)

# The second is one unit in bfloat16's last place.
_TIMES_THE_NOISE, _ROUNDING = 8, 2**-8


class Step(NamedTuple):
    loss: Tensor
    gradients: tuple[Tensor | None, ...]


class GraphReplay:
    """Gives a batch's loss and gradients, from a graph for each size of batch.

    A size's first batch runs plainly, which also warms its kernels up, and is then recorded. Its
    second runs both ways, and the plain result counts. Only if the two agree is the graph used.
    """

    def __init__(self, model: nn.Module, batch_loss: Callable[[Batch], Tensor]) -> None:
        self._batch_loss = batch_loss
        self._parts = list(model.modules())
        self._settings = self._current_settings()
        self._parameters = [weight for weight in model.parameters() if weight.requires_grad]
        self._device = self._parameters[0].device
        self._pool = torch.cuda.graph_pool_handle()
        self._proven: set[int] = set()
        self.failed = False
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
        if size in self._proven:
            return self._replay(batch)
        with _on_capture_stream(self._device):
            if size in self._graphs:
                return self._prove(batch)
            plain = self._run(batch)
            if not self.failed and self._has_room():
                self._try_to_record(batch)
            return plain

    def hand_over(self, gradients: tuple[Tensor | None, ...]) -> None:
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient

    def _run(self, batch: Batch) -> Step:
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

    def _replay(self, batch: Batch) -> Step:
        graph, inputs, outputs = self._graphs[len(batch.signals)]
        for place, values in zip(inputs, batch, strict=True):
            if isinstance(place, Tensor) and isinstance(values, Tensor):
                place.copy_(values)
        graph.replay()
        return Step(outputs.loss.clone(), outputs.gradients)

    def _try_to_record(self, batch: Batch) -> None:
        inputs = Batch._make(part.clone() if isinstance(part, Tensor) else part for part in batch)
        before, graph = Snapshot(self._parts, self._device), torch.cuda.CUDAGraph()
        try:
            with _capturing(graph, self._pool, self._device):
                outputs = self._run(inputs)
            self._graphs[len(batch.signals)] = graph, inputs, outputs
        except RuntimeError as error:
            self._give_up(f"it could not be captured: {str(error).strip().splitlines()[0][:120]}")
        before.restore()

    def _prove(self, batch: Batch) -> Step:
        before = Snapshot(self._parts, self._device)

        def outcome(take: Callable[[Batch], Step]) -> tuple[Step, list[Tensor]]:
            before.restore()
            step = take(batch)
            gradients = (each.clone() for each in step.gradients if each is not None)
            return step, [step.loss, *gradients, *Snapshot(self._parts, self._device).values]

        try:
            replayed = outcome(self._replay)[1]
        except RuntimeError:
            replayed = []
        plain, expected = outcome(self._run)
        if (gaps := _gaps(replayed, expected)).any():
            # Some kernels add in any order. Only then may a replay differ, and about as much.
            plain, again = outcome(self._run)
            noise = _gaps(again, expected)
            if not (noise.any() and (gaps <= _TIMES_THE_NOISE * noise + _ROUNDING).all()):
                self._give_up("its first replay differed from a plain step")
                return plain
        self._proven.add(len(batch.signals))
        return plain

    def _give_up(self, cause: str) -> None:
        log.warning("Training goes on with plain steps, and no CUDA graph, since %s.", cause)
        self.failed = True
        self._graphs.clear()
        self._proven.clear()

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


def _gaps(found: list[Tensor], expected: list[Tensor]) -> Tensor:
    """Each pair's distance, as a share of the expected one's length."""
    if [each.shape for each in found] != [each.shape for each in expected]:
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
    """Not torch.cuda.graph, which waits for the device and empties its cache."""
    with _waiting_refused(device):
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            yield
        finally:
            graph.capture_end()


@contextmanager
def _waiting_refused(device: torch.device) -> Iterator[None]:
    """A wait for the device is the usual fault. Refused in time, it leaves the capture sound."""
    mode, generator = torch.cuda.get_sync_debug_mode(), torch.cuda.default_generators[device.index]
    state = generator.clone_state()
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError:
        # After a capture that was spoiled all the same, the generator would refuse to draw.
        generator.graphsafe_set_state(state)
        raise
    finally:
        torch.cuda.set_sync_debug_mode(mode)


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
