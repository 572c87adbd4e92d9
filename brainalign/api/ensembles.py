"""Finished runs that answer together."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from brainalign.caveats import without
from brainalign.data.identity import are_same_trials
from brainalign.decoding import Decoder, load
from brainalign.decoding.decoder import ranking_table
from brainalign.errors import UserError
from brainalign.evaluation.ensembles import fit_weights, standardised
from brainalign.evaluation.metrics import true_columns
from brainalign.evaluation.results import caveat_entries, caveats_in, tested_from_file
from brainalign.migrations.runs import choice_of_trials
from brainalign.runs.folder import RunFolder
from brainalign.studies.tables import as_html, as_terminal, of_run

_AXES = ("queries", "gallery", "subjects")


class Ensemble:
    """The weighted mean of runs' scores, each standardised over a query's candidates.

    Attributes:
        weights: Each run's share, by its folder.
        weighted_by: validation if all the runs held out the same concepts, else equal.
        metrics: As a run's, with all the runs' caveats.
        scores: As a run's.
    """

    def __init__(self, folders: list[RunFolder]) -> None:
        if len({folder.path for folder in folders}) < max(2, len(folders)):
            raise UserError("An ensemble needs two or more different runs.")
        for folder in folders:
            folder.check_started()
            folder.check_finished()
        results, tests = (
            [folder.metrics() for folder in folders],
            [folder.scores() for folder in folders],
        )
        for folder, test in zip(folders, tests, strict=True):
            if not (_alike([test, tests[0]]) and _have_same_trials(folder, folders[0])):
                raise UserError(
                    f"{folders[0].path} and {folder.path} were not tested on the same recordings "
                    "and images, averaged alike.\n"
                    "Make one ensemble for each subject, session and fold."
                )
        held_out = [folder.validation_scores() for folder in folders]
        shares, self.weighted_by = np.full(len(folders), 1 / len(folders)), "equal"
        if all(held_out) and _alike(held_out):
            members = standardised([arrays["scores"] for arrays in held_out])
            shares, self.weighted_by = fit_weights(members, true_columns(held_out[0])), "validation"
        self.weights = pd.Series(shares, [str(folder.path) for folder in folders])

        scores = self._joined([test["scores"] for test in tests])
        self.scores = tests[0] | {"scores": scores.numpy()}
        if all(np.array_equal(test["bystanders"], tests[0]["bystanders"]) for test in tests):
            bystanders = self._joined([test["bystander_scores"] for test in tests])
            self.scores["bystander_scores"] = bystanders.numpy()
        figures, on_drift = tested_from_file(self.scores)
        marks = {
            name: any(metrics[name] for metrics in results)
            for name in ("simulated", "transductive")
        }
        of_runs = (one for metrics in results for one in without(caveats_in(metrics), "drift"))
        caveats = caveat_entries([*dict.fromkeys(of_runs), *on_drift])
        self.scores |= {name: np.array(value) for name, value in marks.items()}
        self.scores["caveats"] = np.array(caveats["caveats"], str)
        self.metrics = figures | marks
        self.metrics |= {name: results[0][name] for name in ("n_queries", "gallery_size")}
        self.metrics |= {
            "zero_shot": all(metrics["zero_shot"] for metrics in results),
            **caveats,
        }

    def rank(self, epochs: Any, images: Any, top_k: int = 5, **options: Any) -> pd.DataFrame:
        """Rank as `Decoder.rank` does, without probabilities. `images` cannot be a gallery."""
        if top_k < 1:
            raise UserError(f"top_k must be at least 1, not {top_k}.")
        images = images if isinstance(images, str | os.PathLike | Mapping) else list(images)
        tables = []
        for decoder in self._decoders:
            gallery = decoder.gallery(images)
            tables.append(decoder.rank(epochs, gallery, len(gallery), **options))
        # A trial that one model's cleaning rejects is left out.
        matrices = [table.pivot(index="epoch", columns="image", values="score") for table in tables]
        labels = [
            name for name in tables[0]["epoch"].unique() if all(name in m.index for m in matrices)
        ]
        scores = self._joined([matrix.loc[labels].to_numpy() for matrix in matrices])
        table = ranking_table(np.array(labels), list(matrices[0]), scores, top_k)
        table.attrs["notes"] = list(
            dict.fromkeys(n for table in tables for n in table.attrs["notes"])
        )
        return table

    def _joined(self, members: list[np.ndarray]) -> torch.Tensor:
        return (standardised(members) @ torch.tensor(self.weights.to_numpy())).float()

    @cached_property
    def _decoders(self) -> list[Decoder]:
        return list(map(load, self.weights.index))

    def __repr__(self) -> str:
        shares = "".join(f"\n  {share:.2f}  {path}" for path, share in self.weights.items())
        return f"{as_terminal([of_run(self.metrics)])}Weights ({self.weighted_by}):{shares}"

    def _repr_html_(self) -> str:
        return as_html([of_run(self.metrics)])


def ensemble(*runs: str | os.PathLike) -> Ensemble:
    """Join finished runs of any seeds or methods, which were tested on the same queries.

    Args:
        runs: Runs, or their folders.
    """
    return Ensemble([RunFolder(os.fspath(run)) for run in runs])


def _have_same_trials(first: RunFolder, second: RunFolder) -> bool:
    """Tell whether two runs were tested on the same trials, with any windows or channels."""
    tests = [folder.metrics()["data"]["test"] for folder in (first, second)]
    if are_same_trials(*tests):
        return True
    if all("trials" in test for test in tests):
        return False
    return choice_of_trials(first.config()) == choice_of_trials(second.config())


def _alike(files: list[dict[str, np.ndarray]]) -> bool:
    return all(np.array_equal(file[axis], files[0][axis]) for file in files for axis in _AXES)
