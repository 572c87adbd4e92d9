"""Time and memory of `brainalign fit --config hyfi.yaml` on generated data of the real size.

Needs about 3 GB in the temporary folder. Further arguments go to `brainalign fit`.
"""

import statistics
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from measuring import in_new_process, measure, report

N_TRAIN, N_TEST, WIDTH, BATCH, EPOCHS = 16_540, 200, 1024, 1024, 8


def write_subject(root: Path) -> None:
    """Noise in the layout of the papers' input, and features in that of HyFI's."""
    import numpy as np
    import torch

    from brainalign.data.channels import STANDARD_ORDER

    (root / "sub-01").mkdir(parents=True)
    (root / "features").mkdir()
    torch.manual_seed(0)
    for split, n_images, repetitions, per_concept in (
        ("train", N_TRAIN, 4, 10),
        ("test", N_TEST, 80, 1),
    ):
        ids = [
            f"{i // per_concept:05d}_{split}{i // per_concept}/{i:05d}.jpg" for i in range(n_images)
        ]
        content = {
            "eeg": torch.randn(n_images, repetitions, 63, 250, dtype=torch.float16).numpy(),
            "img": np.repeat(np.array(ids)[:, None], repetitions, axis=1),
            "ch_names": list(STANDARD_ORDER),
            "times": np.arange(-50, 250) / 250,
        }
        torch.save(content, root / "sub-01" / f"{split}.pt", pickle_protocol=5)
        for view in ("k51_g3", "gaussian_k_size31"):
            features = 0.06 * torch.randn(n_images, WIDTH)
            torch.save(features.half(), root / "features" / f"RN50_{view}_{split}.pt")


def time_epochs(arguments: list[str]) -> dict[str, float]:
    """Fit through the CLI, and time an epoch's matrix products alone after each real epoch."""
    import torch
    from lightning import Callback

    from brainalign.cli.main import main

    epochs, floors = [], []

    def now(device: torch.device) -> float:
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def matrix_products(n_inputs: int, device: torch.device) -> float:
        signals, first = (torch.randn(n, n_inputs, device=device) for n in (BATCH, WIDTH))
        hidden, weight, square = torch.randn(3, BATCH, WIDTH, device=device)
        start = now(device)
        for offset in range(0, N_TRAIN, BATCH):
            n = min(BATCH, N_TRAIN - offset)
            x, h, scores = signals[:n], hidden[:n], square[:n, :n]
            _ = x @ first.T, h.T @ x  # The first layer, and its weights' gradient.
            _ = h @ weight.T, h.T @ h, h @ weight  # The residual layer, and both gradients.
            for _view in range(2):
                _ = h @ weight.T, h.T @ h
            _ = h @ h.T, scores @ h, scores.T @ h  # The score matrix, and both gradients.
        return now(device) - start

    class Stopwatch(Callback):
        """From one epoch's start to the next, so that logging and the checkpoint count."""

        start: float | None = None

        def on_train_epoch_start(self, trainer: Any, model: Any) -> None:
            if self.start:
                epochs.append(now(model.device) - self.start)
                floors.append(
                    matrix_products(model.spec.n_chans * model.spec.n_times, model.device)
                )
            self.start = now(model.device)

    Stopwatch.__module__, Stopwatch.__qualname__ = "__main__", "Stopwatch"
    vars(sys.modules["__main__"])["Stopwatch"] = Stopwatch
    with redirect_stdout(sys.stderr):
        assert main([*arguments, "--trainer.callbacks=__main__.Stopwatch"]) == 0
    ratios = [epoch / floor for epoch, floor in zip(epochs, floors, strict=True)]
    return {
        "epoch_s": statistics.median(epochs),
        "matrix_products_s": statistics.median(floors),
        "ratio": statistics.median(ratios),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "things-eeg2")
        in_new_process(write_subject, root)
        options = [
            "--config=hyfi.yaml",
            f"--data.root={root}",
            f"--data.features={root}/features",
            f"--data.cache_dir={scratch}/cache",
            f"--trainer.max_epochs={EPOCHS}",
            *sys.argv[1:],
        ]
        figures = {
            "prepare, cold cache": measure(["prepare", *options]),
            "fit, warm cache": measure(["fit", *options, f"--run_dir={scratch}/plain"]),
            "epoch": in_new_process(time_epochs, ["fit", *options, f"--run_dir={scratch}/timed"]),
        }
    report("Generated data, 16,540 x 4 x 63 x 250", figures)
