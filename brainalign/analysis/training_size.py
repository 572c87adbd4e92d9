"""Accuracy against the amount of training data."""

from collections.abc import Iterable

import pandas as pd

from brainalign._utils.progress import quiet_libraries
from brainalign._utils.seeds import global_state_borrowed
from brainalign.analysis.finished_run import RunLike, opened
from brainalign.config.layers import ConfigLayers
from brainalign.evaluation.metrics import FIGURES
from brainalign.runs.setup import Setup
from brainalign.studies.runner import Job, Runner, SharedSetup

_ALONE = {"wandb": None, "trainer.strategy": "auto", "trainer.devices": 1, "trainer.num_nodes": 1}


@quiet_libraries()
@global_state_borrowed()
def accuracy_by_training_size(
    run: RunLike, fractions: Iterable[float] = (0.125, 0.25, 0.5)
) -> pd.DataFrame:
    """Compare the run with the same run on each `fraction` of its training images.

    These runs are trained once, into `training_sizes/` in its folder. This follows its
    `config.yaml` as `fit` does, so use it only on runs that you trust.
    """
    run = opened(run)
    run.check_repeatable()
    setup = Setup(ConfigLayers([run.folder.config(), run.places, _ALONE]))
    shared, whole = SharedSetup.of(setup), setup.data.split_options.train_fraction
    jobs = {
        fraction: Job.of(
            shared,
            run.folder.path / "training_sizes" / f"{fraction:g}",
            {"train_fraction": whole * fraction},
        )
        for fraction in sorted(set(map(float, fractions)) - {1})
    }
    device = setup.make_trainer([], logger=False).strategy.root_device
    Runner(list(jobs.values()), device, "run").run_here()
    found = {1.0: run.metrics} | {fraction: job.folder.metrics() for fraction, job in jobs.items()}
    rows = [
        {"fraction": fraction, "rows": metrics["n_train"]}
        | {name: metrics[name] for name in FIGURES}
        for fraction, metrics in sorted(found.items())
    ]
    return run.with_caveats(pd.DataFrame(rows))
