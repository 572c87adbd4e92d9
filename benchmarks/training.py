"""Training through the real command line, beside the baseline and the matrix products alone.

Arguments choose rows, such as `hyfi`. Those that begin with `--` go to `brainalign fit`.
"""

import resource
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import baseline
import torch
from generated import N_TRAIN, WIDTH, write_recordings
from lightning import Callback, Trainer
from measuring import in_new_process, report, scratch_folder
from torch import Tensor
from torch.nn.functional import linear

BATCH = 1024
ON_GPU = torch.cuda.device_count() > 0
# Each row's preset, and the channels and training images of its data.
ROWS = {
    "hyfi": ("hyfi.yaml", 17, N_TRAIN),
    "neurobridge": ("neurobridge.yaml", 17, N_TRAIN),
    # An epoch of the real fold would take the baseline most of an hour on a CPU.
    "tsconv": ("neurobridge_loso.yaml", 63, N_TRAIN if ON_GPU else 2 * BATCH),
    "hyfi_tenth": ("hyfi.yaml", 17, N_TRAIN // 10),
}


def now() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


class Stopwatch(Callback):
    """From one epoch's start to the next, so that logging and checkpoints count."""

    # Called between epochs, off the clock, so that both meet the same noise.
    floors: ClassVar[dict[str, Callable[[], float]]] = {}

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        Stopwatch.latest = self
        self.epochs, self.start = [], None
        self.floor_times = {name: [] for name in self.floors}
        self.steps = trainer.num_training_batches

    def on_train_epoch_start(self, trainer: Trainer, model: Any) -> None:
        if self.start:
            self.epochs.append(now() - self.start)
            for name, measure in self.floors.items():
                self.floor_times[name].append(measure())
        self.start = now()

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        # The baseline has no such attribute.
        replay = model.steps.replay if hasattr(model, "steps") else None
        self.n_graphs = replay.n_graphs if replay else 0

    def figures(self) -> dict[str, float]:
        epoch = statistics.median(self.epochs)
        figures = {
            "step_ms": 1000 * epoch / self.steps,
            "epoch_s": epoch,
            "host_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        }
        if ON_GPU:
            figures["gpu_gib"] = torch.cuda.max_memory_reserved() / 2**30
        for name, times in self.floor_times.items():
            ratios = (own / floor for own, floor in zip(self.epochs, times, strict=True))
            figures[f"{name}_ms"] = 1000 * statistics.median(times) / self.steps
            figures[f"times_{name}"] = statistics.median(ratios)
        return figures


def hyfi_matrix_products(convert: Callable[[Tensor], Tensor]) -> float:
    """The seconds for an epoch's, with operands in float32 or converted to a faster kind."""
    # A GPU's are padded as ours are.
    n_inputs, device = (4256, "cuda") if ON_GPU else (4250, "cpu")
    # As (rows, inner, columns), with None for the batch: the first layer and its weights' gradient;
    # the residual layer and two projectors, with four gradients; the scores and their two.
    shapes = [(None, n_inputs, WIDTH), (WIDTH, None, n_inputs)]
    shapes += [(None, WIDTH, WIDTH)] * 4 + [(WIDTH, None, WIDTH)] * 3
    shapes += [(None, WIDTH, None)] + [(None, None, WIDTH)] * 2
    sizes = [min(BATCH, N_TRAIN - offset) for offset in range(0, N_TRAIN, BATCH)]
    operands = {
        size: [
            [
                convert(torch.randn(own or size, inner or size, device=device))
                for own in (rows, columns)
            ]
            for rows, inner, columns in shapes
        ]
        for size in set(sizes)
    }
    start = now()
    for size in sizes:
        for left, right in operands[size]:
            linear(left, right)
    return now() - start


def time_ours(row: str, root: Path, arguments: list[str]) -> dict[str, float]:
    from brainalign.cli.main import main

    if row == "hyfi":
        Stopwatch.floors["floor"] = partial(hyfi_matrix_products, lambda own: own)
        faster = Tensor.bfloat16 if ON_GPU else Tensor.to_mkldnn
        Stopwatch.floors["tuned_floor"] = partial(hyfi_matrix_products, faster)
    with tempfile.TemporaryDirectory() as run, redirect_stdout(sys.stderr):
        words = [
            f"--config={ROWS[row][0]}",
            *(f"--data.root={root}", f"--data.features={root}/features.npz"),
            *(f"--data.cache_dir={root}/cache", f"--run_dir={run}", "--early_stopping=null"),
            f"--trainer.max_epochs={50 if ON_GPU else 8}",
            f"--trainer.callbacks={__name__}.Stopwatch",
        ]
        assert main(["fit", *words, *arguments]) == 0
    return Stopwatch.latest.figures()


def time_baseline(row: str) -> dict[str, float]:
    _, n_chans, n_rows = ROWS[row]
    encoder = baseline.ts_conv() if row == "tsconv" else baseline.eeg_project()
    model = baseline.HyFI() if row == "hyfi" else baseline.NeuroBridge(encoder)
    data = baseline.Pairs(n_rows, n_chans, n_views=2 if row == "hyfi" else 1)
    with tempfile.TemporaryDirectory() as run, redirect_stdout(sys.stderr):
        warnings.simplefilter("ignore")
        trainer = Trainer(
            max_epochs=8 if ON_GPU else 4, devices=1, callbacks=Stopwatch(), default_root_dir=run
        )
        trainer.fit(model, baseline.loader(data, BATCH, shuffle=True, drop_last=row != "hyfi"))
    return Stopwatch.latest.figures()


if __name__ == "__main__":
    options = [word for word in sys.argv[1:] if word.startswith("--")]
    with scratch_folder() as scratch:
        for row in [word for word in sys.argv[1:] if word not in options] or ROWS:
            _, n_chans, n_train = ROWS[row]
            root = scratch / f"{n_train}_by_{n_chans}"
            in_new_process(write_recordings, root, 10 if n_chans == 17 else 2, n_chans, n_train)
            figures = {"brainalign": in_new_process(time_ours, row, root, options)}
            if row != "hyfi_tenth":
                figures["baseline"] = own = in_new_process(time_baseline, row)
                own["times_ours"] = own["step_ms"] / figures["brainalign"]["step_ms"]
            report(f"{row}, on generated data", figures)
