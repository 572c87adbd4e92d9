"""Check and time all that needs a GPU, and print one table with the versions.

It ends with the status 1 if a check fails. A time that misses its target is only shown.
`--rehearse` takes the same steps at a small size on the CPU, to try this script without a GPU.
"""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import encoding
import features
import numpy as np
from generated import N_TRAIN, write_photographs, write_recordings
from measuring import in_new_process, measure, scratch_folder
from tabulate import tabulate

CHECKOUT = Path(__file__).parents[1]
PACKAGES = ("brainalign", "torch", "lightning", "open_clip_torch", "timm")
MOST_SECONDS_FOR_TESTS = 360
N_SUBJECTS, N_SEEDS = 2, 5


class Row(NamedTuple):
    check: str
    result: str
    target: str = ""
    has_failed: bool = False


@dataclass(frozen=True)
class Workload:
    """The device, the folder of generated data, and the sizes of the work."""

    device: str
    root: Path
    n_train: int
    n_epochs: int
    n_pictures: int

    def options(self, preset: str, features_file: str = "features.npz") -> list[str]:
        return [
            f"--config={preset}",
            f"--data.root={self.root}",
            f"--data.features={self.root / features_file}",
            f"--data.cache_dir={self.root / 'cache'}",
            f"--trainer.accelerator={self.device}",
        ]

    def hyfi_options(self) -> list[str]:
        """Every run takes all its epochs."""
        epochs = f"--trainer.max_epochs={self.n_epochs}", "--early_stopping=null"
        return [*self.options("hyfi.yaml"), *epochs]


def gpu_tests(work: Workload) -> Iterator[Row]:
    workers = min(4, os.cpu_count() or 1)
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", f"--numprocesses={workers}"]
    # Its output goes to the terminal, and so is not lost if it runs out of time.
    with tempfile.TemporaryDirectory() as folder:
        status = subprocess.run(
            [*command, f"--junitxml={folder}/tests.xml"],
            cwd=CHECKOUT,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdout=sys.stderr,
            timeout=MOST_SECONDS_FOR_TESTS,
        ).returncode
        suite = ElementTree.parse(f"{folder}/tests.xml").getroot()[0]
    counts = {name: int(suite.attrib[name]) for name in ("tests", "failures", "errors", "skipped")}
    has_failed = bool(status) or (work.device == "cuda" and counts["skipped"] > 0)
    result = ", ".join(f"{count} {name}" for name, count in counts.items())
    yield Row("GPU tests", result, "all pass", has_failed)


def train_hyfi(options: list[str]) -> tuple[dict[str, Any], float, int]:
    """Return a run's weights, the milliseconds for a step, and the number of its graphs."""
    import torch
    from training import Stopwatch

    from brainalign.cli.main import main

    with tempfile.TemporaryDirectory() as run, redirect_stdout(sys.stderr):
        watched = "--trainer.callbacks=training.Stopwatch", f"--run_dir={run}"
        assert main(["fit", *options, *watched]) == 0
        weights = torch.load(Path(run, "checkpoints", "last.ckpt"), weights_only=True)["state_dict"]
    arrays = {name: tensor.numpy() for name, tensor in weights.items()}
    return arrays, Stopwatch.latest.figures()["step_ms"], Stopwatch.latest.n_graphs


def graphs_and_steps(work: Workload) -> Iterator[Row]:
    plain, plain_ms, _ = in_new_process(train_hyfi, [*work.hyfi_options(), "--cuda_graphs=false"])
    replayed, replayed_ms, n_graphs = in_new_process(train_hyfi, work.hyfi_options())
    # There is one graph for the full batches, and one for each epoch's last.
    expected = 2 if work.device == "cuda" else 0
    yield Row("Graphs in use", str(n_graphs), str(expected), n_graphs != expected)
    gap = np.max([abs(replayed[name] - plain[name]).max() for name in plain])
    title = f"Graphs against plain steps, {work.n_epochs} epochs"
    yield Row(title, f"weights differ by {gap:.2g}", "0", gap != 0)
    yield Row("HyFI step", f"{replayed_ms:.3g} ms", "0.5 ms")
    yield Row("HyFI step without graphs", f"{plain_ms:.3g} ms")


def small_study(work: Workload) -> Iterator[Row]:
    measure(["prepare", *work.hyfi_options(), "--data.protocol=joint"])
    with tempfile.TemporaryDirectory() as study:
        plan = f"--seeds={list(range(N_SEEDS))}", "--devices=1", f"--study_dir={study}"
        seconds = measure(["study", *work.hyfi_options(), *plan])["wall_s"]
        ends = sorted(file.stat().st_mtime for file in Path(study).rglob("metrics.json"))
    seconds_per_run = (ends[-1] - ends[0]) / (len(ends) - 1)
    yield Row(f"A study of {len(ends)} HyFI runs", f"{seconds:.3g} s")
    projected = seconds + (50 - len(ends)) * seconds_per_run
    yield Row("50 runs, projected from that study", f"{projected:.3g} s", "60 s")


def image_features(work: Workload) -> Iterator[Row]:
    paths = write_photographs(work.root / "photographs", work.n_pictures, 500)
    found = features.compare(paths, "RN50", work.device)
    rates = f"{found['images_per_s']:.0f} a second, and {found['open_clip_per_s']:.0f} by open_clip"
    yield Row(f"RN50 features of {len(paths):,} pictures", rates)
    cosine = 1 - found["one_minus_least_cosine"]
    yield Row("Their least cosine with open_clip's", f"{cosine:.5f}", "0.999", not cosine >= 0.999)


def encoding_fit(work: Workload) -> Iterator[Row]:
    in_new_process(encoding.write_features, work.root, work.n_train)
    with tempfile.TemporaryDirectory() as run:
        words = ["fit", *work.options("encoding.yaml", "layers.npz"), f"--run_dir={run}"]
        yield Row(f"Encoding fit, {work.n_train:,} images", f"{measure(words)['wall_s']:.3g} s")


def rows_of(check: Callable[[Workload], Iterator[Row]], work: Workload) -> Iterator[Row]:
    """Run a check, and turn an exception into a failed row so that the others go on."""
    try:
        yield from check(work)
    except Exception as error:
        traceback.print_exc()
        yield Row(check.__name__.replace("_", " "), type(error).__name__, has_failed=True)


def describe_gpu() -> str | None:
    import torch

    if not torch.cuda.is_available():
        return None
    name, cudnn = torch.cuda.get_device_name(), torch.backends.cudnn.version()
    return f"{name}, CUDA {torch.version.cuda}, cuDNN {cudnn}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="Small sizes on the CPU.")
    is_rehearsal, start = parser.parse_args().rehearse, time.perf_counter()
    hardware = "the CPU, as a rehearsal" if is_rehearsal else in_new_process(describe_gpu)
    if hardware is None:
        print("Not measured: PyTorch sees no CUDA device.", file=sys.stderr)
        return 1
    with scratch_folder() as scratch:
        if is_rehearsal:
            work = Workload("cpu", scratch / "gpu_rehearsal", 200, n_epochs=3, n_pictures=8)
        else:
            work = Workload("cuda", scratch / "gpu", N_TRAIN, n_epochs=50, n_pictures=2048)
        in_new_process(write_recordings, work.root, N_SUBJECTS, 17, work.n_train)
        checks = gpu_tests, graphs_and_steps, small_study, image_features, encoding_fit
        rows = [row for check in checks for row in rows_of(check, work)]
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    print(f"\nOn {hardware}, with generated data\nPython {platform.python_version()}, {versions}\n")
    cells = [
        [row.check, row.result, row.target, "FAILED" if row.has_failed else ""] for row in rows
    ]
    print(tabulate(cells, ["Check", "Result", "Target", ""], "github", disable_numparse=True))
    print(f"\nAll this took {time.perf_counter() - start:.0f} s.")
    return int(any(row.has_failed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
