"""What a study's runs add up to. Runs on different data or galleries are never pooled."""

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
from brainalign.studies.results import METRICS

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
        self.name = (", ".join(self.labels) or "all") + " (transductive)" * self.transductive
        self.simulated = bool(rows["simulated"].any())
        self.caveats = list(dict.fromkeys(caveat for each in rows["caveats"] for caveat in each))
        # Why there is no mean, if there is none.
        self.obstacle = _obstacle(rows)

    def of_subject(self, subject: Subject) -> pd.Series | str:
        """The metrics' means over seeds, or why there are none."""
        rows = self.rows[self.rows["subject"] == subject]
        return "" if rows.empty else _obstacle(rows) or rows[list(METRICS)].mean()

    def by_subject(self, metric: str) -> pd.Series:
        return self.rows.groupby("subject", sort=False)[metric].mean()

    def n_above_chance(self) -> int:
        """The subjects for whom every seed's permutation test holds."""
        return int(
            (self.rows["p_value"] < ALPHA).groupby(self.rows["subject"], sort=False).all().sum()
        )

    def estimate(self, metric: str) -> Estimate:
        values = self.by_subject(metric).to_numpy()
        low, high = np.clip(interval(values), 0, 1)
        return Estimate(values.mean(), low, high, self.rows.groupby("seed")[metric].mean().std())


class Summary:
    def __init__(self, results: pd.DataFrame, axes: list[str], folds: int | None = None) -> None:
        self.axes, self.folds = axes, folds
        self.subjects: list[Subject] = list(dict.fromkeys(results["subject"].tolist()))
        self.n_seeds = results["seed"].nunique()
        self.simulated = bool(results["simulated"].any())
        self.variants = [
            VariantSummary(rows, axes) for _, rows in results.groupby("_variant", sort=False)
        ]

    @cached_property
    def caveats(self) -> dict[str, str]:
        """Each caveat, and which of the finished runs it is about."""
        n_finished = sum(variant.rows["top1"].notna().sum() for variant in self.variants)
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
        """For a study with fine-tuning, each variant's mean `minutes` and accuracies."""
        rows = [
            dict(zip(self.axes, each.labels, strict=True))
            | {"minutes": each.rows["minutes"].mean()}
            | {metric: each.estimate(metric).mean for metric in METRICS}
            | {"low": each.estimate("top1").low, "high": each.estimate("top1").high}
            for each in self.variants
            if "minutes" in each.rows.columns.difference(self.axes) and not each.obstacle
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
    changed = rows.groupby("subject", sort=False)["_content"].nunique().max() > 1
    return "data differ" if changed or rows["_data_set"].nunique() > 1 else ""


def summary_of(study: StudyFolder, results: pd.DataFrame) -> Summary:
    plan = study.plan()
    return Summary(results, [*plan["grid"], *(AXES if plan["fine_tune"] else ())], plan["folds"])
