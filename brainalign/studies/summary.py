"""What a study's runs add up to. Runs on different data or galleries are never pooled."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from brainalign.data.names import subject_label
from brainalign.errors import listing
from brainalign.evaluation.statistics import ALPHA, holm, interval, paired_p
from brainalign.spec import Subject
from brainalign.studies.fine_tuning import AXES
from brainalign.studies.folder import StudyFolder
from brainalign.studies.results import METRICS, VALIDATION_METRICS, results_of

_COMPARISON = ("metric", "first", "second", "subjects", "difference", "low", "high", "p", "p_holm")


@dataclass(frozen=True)
class Estimate:
    """One metric's mean over subjects, its 95 % interval, and that mean's SD over seeds."""

    mean: float
    low: float
    high: float
    seed_sd: float


class VariantSummary:
    """One variant's rows of `results_of`."""

    def __init__(self, rows: pd.DataFrame, axes: list[str]) -> None:
        self.rows = rows
        self.labels: list[str] = rows.iloc[0][axes].tolist()
        self.transductive = bool(rows["transductive"].any())
        self.name = ", ".join(self.labels) or "all"
        if self.transductive:
            self.name += " (transductive)"
        self.simulated = bool(rows["simulated"].any())
        self.caveats = list(dict.fromkeys(caveat for row in rows["caveats"] for caveat in row))
        # Why there is no mean, if there is none.
        self.obstacle = _obstacle(rows)

    def of_subject(self, subject: Subject) -> pd.Series | str:
        """Return a subject's means over seeds, or the reason why there are none."""
        rows = self.rows[self.rows["subject"] == subject]
        return "" if rows.empty else _obstacle(rows) or rows[list(METRICS)].mean()

    @property
    def is_validated(self) -> bool:
        """Whether all its runs have validation figures."""
        return VALIDATION_METRICS[0] in self.rows and self.rows[VALIDATION_METRICS[0]].notna().all()

    def by_subject(self, metric: str) -> pd.Series:
        return self.rows.groupby("subject", sort=False)[metric].mean()

    def n_above_chance(self) -> int:
        """Count the subjects for whom every seed's permutation test holds."""
        return int(
            (self.rows["p_value"] < ALPHA).groupby(self.rows["subject"], sort=False).all().sum()
        )

    def estimate(self, metric: str) -> Estimate:
        values = self.by_subject(metric).to_numpy()
        low, high = np.clip(interval(values), 0, 1)
        return Estimate(values.mean(), low, high, self.rows.groupby("seed")[metric].mean().std())


class Summary:
    """The variants of a study, each with its rows of `results_of`.

    Args:
        n_folds: The most folds that one subject's figure pools.
        by_fold: The rows before pooling, if the folds are a plug-in's and mean something each.
        choose_by: The validation figure that chose the one variant to be tested.
        chosen: That variant's folder, once it has been chosen.

    Attributes:
        variants: All the variants.
        tested: The variants that are meant to have test figures.
    """

    def __init__(
        self,
        results: pd.DataFrame,
        axes: list[str],
        n_folds: int | None = None,
        by_fold: pd.DataFrame | None = None,
        choose_by: str | None = None,
        chosen: str | None = None,
    ) -> None:
        self.axes, self.n_folds, self.by_fold, self.choose_by = axes, n_folds, by_fold, choose_by
        self.subjects: list[Subject] = list(dict.fromkeys(results["subject"].tolist()))
        self.n_seeds = results["seed"].nunique()
        self.simulated = bool(results["simulated"].any())
        by_folder = {
            folder: VariantSummary(rows, axes)
            for folder, rows in results.groupby("_variant", sort=False)
        }
        self.variants = list(by_folder.values())
        self.tested = [
            one for folder, one in by_folder.items() if folder == chosen or not choose_by
        ]

    @cached_property
    def caveats(self) -> dict[str, str]:
        """Each caveat, and which of the finished runs it is about."""
        n_finished = sum(variant.rows["simulated"].notna().sum() for variant in self.variants)
        holders: dict[str, list[tuple[str, str]]] = {}
        for variant in self.variants:
            for subject, caveats in variant.rows[["subject", "caveats"]].itertuples(index=False):
                for caveat in caveats:
                    holders.setdefault(caveat, []).append((variant.name, subject_label(subject)))
        return {caveat: self._named(rows, n_finished) for caveat, rows in holders.items()}

    def _named(self, rows: list[tuple[str, str]], n_finished: int) -> str:
        if len(rows) == n_finished:
            return "all runs"
        variants, subjects = (dict.fromkeys(names) for names in zip(*rows, strict=True))
        sides = (variants, self.variants), (subjects, self.subjects)
        some = [listing(names, limit=12) for names, every in sides if len(names) < len(every)]
        return ": ".join(some) or "some runs"

    @cached_property
    def curve(self) -> pd.DataFrame:
        """The mean `minutes` and accuracies of each variant in a study with fine-tuning."""
        rows = [
            dict(zip(self.axes, variant.labels, strict=True))
            | {"minutes": variant.rows["minutes"].mean()}
            | {metric: variant.estimate(metric).mean for metric in METRICS}
            | {"low": variant.estimate("top1").low, "high": variant.estimate("top1").high}
            for variant in self.variants
            if "minutes" in variant.rows.columns.difference(self.axes) and not variant.obstacle
        ]
        return pd.DataFrame(rows)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """Every pair of whole variants on the same task and subjects, as second minus first."""
        families: dict[object, list[VariantSummary]] = {}
        for variant in self.variants:
            subjects = tuple(variant.by_subject("top1").index)
            if not variant.obstacle and len(subjects) > 1:
                task = *variant.rows.iloc[0][["_data_set", "_gallery", "transductive"]], subjects
                families.setdefault(task, []).append(variant)
        tables = []
        for metric in METRICS:
            if parts := [
                _compare(family, metric) for family in families.values() if len(family) > 1
            ]:
                table = pd.concat(parts)
                tables.append(table.assign(p_holm=holm(table["p"].to_numpy())))
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_COMPARISON)


def _compare(variants: list[VariantSummary], metric: str) -> pd.DataFrame:
    values = np.array([variant.by_subject(metric) for variant in variants])
    names = np.array([variant.name for variant in variants])
    first, second = np.triu_indices(len(variants), 1)
    differences = values[second] - values[first]
    columns = (
        *(metric, names[first], names[second], values.shape[1], differences.mean(1)),
        *(*interval(differences), paired_p(values[first], values[second])),
    )
    return pd.DataFrame(dict(zip(_COMPARISON, columns, strict=False)))


def _obstacle(rows: pd.DataFrame) -> str:
    if rows["top1"].isna().any():
        return "missing"
    if rows["_gallery"].nunique() > 1:
        return "galleries differ"
    changed = rows.groupby("subject", sort=False)["_inputs_changed"].nunique().max() > 1
    return "data differ" if changed or rows["_data_set"].nunique() > 1 else ""


def summary_of(study: StudyFolder, results: pd.DataFrame) -> Summary:
    plan, runs = study.plan(), study.runs()
    axes = [*plan["grid"], *(AXES if plan["fine_tune"] else ())]
    folds_in = Counter(run.folder.path.parent for run in runs if run.fold)
    has_named_folds = folds_in and not plan["folds"]
    return Summary(
        results,
        axes,
        n_folds=max(folds_in.values(), default=None),
        by_fold=results_of(study, runs, pooled=False) if has_named_folds else None,
        choose_by=plan["choose_by"],
        chosen=plan["chosen"],
    )
