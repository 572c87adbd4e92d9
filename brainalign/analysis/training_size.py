"""Accuracy against the amount of training data."""

import io
from collections.abc import Iterable
from contextlib import redirect_stdout

import pandas as pd

from brainalign._utils.progress import quiet_libraries
from brainalign._utils.seeds import torch_flags_restored
from brainalign.analysis.finished_run import RunLike, opened
from brainalign.config.layers import Layers
from brainalign.data.cache import MemoryCache
from brainalign.evaluation.metrics import FIGURES
from brainalign.runs import fitting
from brainalign.runs.setup import Setup

_ALONE = {"wandb": None, "trainer.strategy": "auto", "trainer.devices": 1, "trainer.num_nodes": 1}


@quiet_libraries()
@torch_flags_restored()
def accuracy_by_training_size(
    run: RunLike, fractions: Iterable[float] = (0.125, 0.25, 0.5)
) -> pd.DataFrame:
    """The metrics of the run, and of the same run on each `fraction` of its training images.

    Those are trained once, into `training_sizes/` in its folder. This follows its `config.yaml` as
    `fit` does, so use it only on runs that you trust.
    """
    run = opened(run)
    config, memory = run.folder.config(), MemoryCache()
    whole = config["data"]["init_args"].get("train_fraction", 1.0)
    run.check_repeatable()
    found = {1.0: run.metrics}
    for fraction in sorted(set(fractions) - {1}):
        folder = run.folder.path / "training_sizes" / f"{fraction:g}"
        options = {"data.train_fraction": whole * fraction, "run_dir": folder}
        setup = Setup(Layers([config, run.places, _ALONE, options]))
        with redirect_stdout(io.StringIO()):
            found[fraction] = fitting.fit(setup, memory).metrics()
    rows = [
        {"fraction": fraction, "rows": metrics["n_train"]}
        | {name: metrics[name] for name in FIGURES}
        for fraction, metrics in sorted(found.items())
    ]
    return run.with_caveats(pd.DataFrame(rows))
