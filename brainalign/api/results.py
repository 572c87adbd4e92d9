"""Runs and studies as values. Each is a view of its folder, so it holds nothing else."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brainalign._utils.progress import quiet_libraries
from brainalign._utils.seeds import global_state_borrowed
from brainalign.data.identity import changed_data
from brainalign.decoding import Decoder, load
from brainalign.decoding.sharing import export
from brainalign.errors import UserError, listing
from brainalign.runs.folder import RunFolder
from brainalign.runs.inputs import inputs_in
from brainalign.runs.reopening import StoredRun
from brainalign.runs.scoring import evaluate
from brainalign.studies.folder import StudyFolder
from brainalign.studies.results import results_of
from brainalign.studies.summary import Summary, summary_of
from brainalign.studies.tables import (
    Table,
    as_html,
    as_terminal,
    of_run,
    overview,
    read_results,
    with_caveats,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class _Folder:
    path: Path

    @quiet_libraries()
    def report(self, **options: Any) -> Path:
        """Write the page of figures, and return its path.

        Args:
            options: The command's: `analyses`, `without`, `categories`, `distractors`, `run`,
                `wandb`, `wandb_images`, `plugins` and `accelerator`,
                and for what has moved, `root`, `images`, `features`, `cache_dir` and `weights`.
        """
        # Matplotlib takes a second to import, which most runs never need.
        from brainalign.report.writing import write_report

        return write_report(self.path, **options)

    def _tables(self) -> list[Table]:
        raise NotImplementedError

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"{as_terminal(self._tables())}\n{type(self).__name__} folder: {self.path}"

    def _repr_html_(self) -> str:
        return as_html(self._tables())


class Run(_Folder):
    """A finished run. Its `path` is its folder, and the run itself serves wherever that does."""

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`, such as `top1` and `caveats`."""
        return RunFolder(self.path).metrics()

    @property
    def scores(self) -> dict[str, np.ndarray]:
        """The arrays of `scores.npz`, such as `scores` (queries, gallery) and `gallery`."""
        return RunFolder(self.path).scores()

    @property
    def config(self) -> dict[str, Any]:
        """The resolved configuration. As a layer, it repeats the run."""
        return RunFolder(self.path).config()

    @property
    def simulated(self) -> bool:
        """Whether the run's data were simulated."""
        return self.metrics["simulated"]

    def decoder(self, **options: Any) -> Decoder:
        """Load the trained model, for new recordings and images. Options are as for `load`."""
        return load(self.path, **options)

    @quiet_libraries()
    def evaluate(self, plugins: Any = None, accelerator: str = "auto", **moved: Any) -> dict:
        """Score it again, and return the metrics. The options are as for `report`."""
        evaluation = evaluate(StoredRun(self.path, moved), plugins, accelerator)
        for remark in evaluation.remarks:
            log.warning(remark)
        return evaluation.metrics

    @quiet_libraries()
    @global_state_borrowed()
    def trials(self, plugins: Any = None, **moved: Any) -> pd.DataFrame:
        """List the trials as `brainalign.trials` does, with those that cleaning has rejected.

        This reads the run's data again. The options are as for `report`.
        """
        run = StoredRun(self.path, moved)
        run.import_plugins(plugins)
        prepared = run.data().prepared
        if changed := changed_data(inputs_in(self.metrics).data, prepared.identities):
            raise UserError(f"Since {self.path} was made, {listing(changed)}.")
        return prepared.trials()

    def export(self, output: str | Path) -> Path:
        """Write the tested weights and their preprocessing, without the optimiser, to share."""
        return export(self.path, output)

    def _tables(self) -> list[Table]:
        return [of_run(self.metrics)]


class Study(_Folder):
    """A study, with its folder as `path`."""

    @property
    def results(self) -> pd.DataFrame:
        """A row for each variant, subject and seed, as in `results.csv`."""
        return read_results(StudyFolder(self.path))

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each variant, with its means and their intervals."""
        return overview(self._summary())

    @property
    def runs(self) -> list[Run]:
        """The runs that have a test result."""
        runs = StudyFolder(self.path).runs()
        return [Run(run.folder.path) for run in runs if run.has_test_result]

    @property
    def simulated(self) -> bool:
        """Whether any run's data were simulated."""
        return self._summary().simulated

    def _summary(self) -> Summary:
        folder = StudyFolder(self.path)
        return summary_of(folder, results_of(folder, folder.runs()))

    def _tables(self) -> list[Table]:
        return with_caveats(self._summary())
