"""A study's results as a row for each run, and as the papers' table in each format."""

import html
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate

from brainalign._utils import text
from brainalign._utils.files import atomic_file
from brainalign.data.names import subject_id, subject_label
from brainalign.evaluation.results import marks, p_text, unmarked_caveats
from brainalign.studies.fine_tuning import AXES
from brainalign.studies.folder import StudyFolder
from brainalign.studies.results import HIDDEN_COLUMNS, METRICS, VALIDATION_METRICS
from brainalign.studies.savings import curves_in
from brainalign.studies.summary import Estimate, Summary, VariantSummary

_MOST_COMPARISONS_SHOWN = 30
_NAMES = {"top1": "top-1", "top5": "top-5", "pairwise": "pairwise", "mrr": "MRR"}
_TITLES = {
    ("top1", "top5"): "Top-1 / top-5 accuracy",
    ("pairwise", "mrr"): "Pairwise accuracy / MRR",
}


@dataclass(frozen=True)
class Table:
    """The first row is the head. All is plain text."""

    title: str
    rows: list[list[str]]
    # Sentences that stand beneath it, and inside its float in LaTeX.
    notes: tuple[str, ...] = ()


def write_results(results: pd.DataFrame, path: Path) -> None:
    shown = results.drop(columns=[name for name in results if name in HIDDEN_COLUMNS])
    shown["caveats"] = shown["caveats"].map(" ".join)
    if (transductive := shown["transductive"].eq(True)).any():
        for metric in METRICS:
            shown[f"{metric}_transductive"] = shown[metric].where(transductive)
            shown[metric] = shown[metric].mask(transductive)
    text.write_csv(shown, path)


def read_results(study: StudyFolder) -> pd.DataFrame:
    """Read results.csv, with every label as it was written, and numbers only as numbers."""
    as_text = text.read_own_table(study.results_file)
    table = pd.read_csv(study.results_file, keep_default_na=False, na_values=[""])
    table.columns = pd.Index(map(text.as_written, table.columns))
    table["subject"] = as_text["subject"].map(subject_id)
    labels_in = {run.variant_folder: run.variant.labels for run in study.runs()}
    for axis, values in study.plan()["grid"].items():
        if isinstance(values, dict) or any(isinstance(value, str) for value in values):
            table[axis] = [labels_in[run.split("/")[1]][axis] for run in table["run"]]
    return table


def write_summaries(study: StudyFolder, summary: Summary) -> None:
    caveats = {variant.name: variant.caveats for variant in summary.variants}
    pairs = summary.comparisons[["first", "second"]].itertuples(index=False)
    of_pairs = [
        " ".join(dict.fromkeys(caveats[first] + caveats[second])) for first, second in pairs
    ]
    marked = summary.comparisons.assign(simulated=summary.simulated, caveats=of_pairs)
    text.write_csv(marked, study.path / "comparisons.csv")
    for path, render in (study.summary_file, _markdown), (study.path / "summary.tex", _latex):
        with atomic_file(path) as file:
            file.write("\n".join(map(render, with_caveats(summary))).encode())


def as_terminal(tables: list[Table]) -> str:
    return "\n".join(map(_terminal, tables))


def as_html(tables: list[Table]) -> str:
    return "".join(map(_html, tables))


def of_run(metrics: dict[str, Any]) -> Table:
    figures = metrics["by_subject"] | ({"all": metrics} if len(metrics["by_subject"]) > 1 else {})
    rows = [
        [
            name,
            *(_percent(found[metric]) for metric in ("top1", "top5", "pairwise")),
            f"{found['mrr']:.3f}",
            p_text(found["p_value"]) if "p_value" in found else "",
        ]
        for name, found in figures.items()
    ]
    size, caveats = metrics["gallery_size"], unmarked_caveats(metrics)
    title = f"Test accuracy in %{marks(metrics)}, {size:,}-way, top-1 chance {100 / size:.1f}"
    head = ["subject", "top-1", "top-5", "pairwise", "MRR", "against chance"]
    if "val_top1" in metrics:
        head.append(f"validation top-1, {metrics['val_gallery_size']:,}-way")
        for row in rows:
            row.append(_percent(metrics["val_by_subject"].get(row[0], metrics)["val_top1"]))
    return Table(title, [head, *rows], tuple(f"Caveat: {caveat}" for caveat in caveats))


def _html(table: Table) -> str:
    title, *notes = (f"<p>{html.escape(line)}</p>" for line in (table.title, *table.notes))
    return title + tabulate(table.rows, "firstrow", "html", disable_numparse=True) + "".join(notes)


def overview(summary: Summary) -> pd.DataFrame:
    """Make a row of numbers for each variant."""
    rows = []
    for variant in summary.variants:
        row: dict[str, object] = dict(zip(summary.axes, variant.labels, strict=True))
        for metric in () if variant.obstacle else METRICS:
            name = f"{metric}_transductive" if variant.transductive else metric
            row |= {
                f"{name}_{key}": value for key, value in asdict(variant.estimate(metric)).items()
            }
        for metric in VALIDATION_METRICS if variant.is_validated else ():
            row[f"{metric}_mean"] = variant.by_subject(metric).mean()
        row |= {"simulated": variant.simulated, "caveats": " ".join(variant.caveats)}
        obstacle = variant.obstacle if variant in summary.tested else "not chosen"
        rows.append(row | {"obstacle": obstacle})
    return pd.DataFrame(rows)


def tables(summary: Summary) -> list[Table]:
    found = [] if summary.curve.empty else [_curve(summary), _recording_needed(summary)]
    if summary.choose_by or any(variant.is_validated for variant in summary.variants):
        found.append(_validation(summary))
    for transductive in False, True:
        if variants := [one for one in summary.tested if one.transductive == transductive]:
            mark = _mark(summary, transductive)
            found += [_accuracies(summary, variants, mark, metrics) for metrics in _TITLES]
            if summary.by_fold is not None:
                found.append(_folds(summary.by_fold, summary.axes, variants, mark))
            if len(summary.subjects) > 1 or summary.n_seeds > 1:
                found += [_uncertainty(summary, variants, mark, metrics) for metrics in _TITLES]
    if not summary.comparisons.empty:
        found.append(_comparisons(summary))
    return found


def with_caveats(summary: Summary) -> list[Table]:
    """Return the tables, each with all the caveats, since one may be copied into a paper alone."""
    notes = tuple(f"Caveat ({whose}): {caveat}" for caveat, whose in summary.caveats.items())
    return [replace(table, notes=notes) for table in tables(summary)]


def _accuracies(
    summary: Summary, variants: list[VariantSummary], mark: str, metrics: tuple[str, str]
) -> Table:
    rows = [[*summary.axes, *map(subject_label, summary.subjects), "mean"]]
    for variant in variants:
        mean = variant.obstacle or {metric: variant.by_subject(metric).mean() for metric in metrics}
        shown = [
            cell if isinstance(cell, str) else " / ".join(_percent(cell[name]) for name in metrics)
            for cell in (*map(variant.of_subject, summary.subjects), mean)
        ]
        rows.append([*variant.labels, *shown])
    title = f"{_TITLES[metrics]} in %{mark}, mean of {summary.n_seeds} seed(s)"
    if summary.n_folds:
        count = summary.n_folds if summary.by_fold is None else "the split's"
        title += f", over {count} folds"
        chances = pd.concat(variant.rows for variant in variants)["_chance"].dropna()
        if len(chances):
            ends = dict.fromkeys(map(_percent, (chances.min(), chances.max())))
            title += f" with a top-1 chance of {' to '.join(ends)}"
    if summary.choose_by:
        title += f", of the variant with the best {summary.choose_by}"
    return Table(title, rows)


def _validation(summary: Summary) -> Table:
    rows = [[*summary.axes, *(_NAMES[metric] for metric in METRICS)]]
    for variant in summary.variants:
        cells = [
            _percent(variant.by_subject(metric).mean()) if variant.is_validated else ""
            for metric in VALIDATION_METRICS
        ]
        rows.append([*variant.labels, *cells])
    title = f"Validation accuracy in %{_mark(summary, False)}, the mean over subjects and seeds"
    if summary.choose_by:
        rows[0].append(f"chosen by {summary.choose_by}")
        for row, variant in zip(rows[1:], summary.variants, strict=True):
            row.append("yes" if variant in summary.tested else "")
    return Table(title, rows)


def _folds(
    by_fold: pd.DataFrame, axes: list[str], variants: list[VariantSummary], mark: str
) -> Table:
    names = by_fold["fold"].dropna().unique().tolist()
    rows = [[*axes, *names]]
    for variant in variants:
        own, cells = by_fold[by_fold["_variant"] == variant.rows["_variant"].iloc[0]], []
        for of_fold in (own[own["fold"] == name] for name in names):
            if of_fold.empty or of_fold["top1"].isna().any():
                cells.append("" if of_fold.empty else "missing")
            else:
                count = of_fold["subject"].nunique()
                cells.append(f"{_percent(of_fold['top1'].mean())} ({count})")
        rows.append([*variant.labels, *cells])
    return Table(f"Top-1 accuracy in %{mark} in each fold (and its number of subjects)", rows)


def _mark(summary: Summary, transductive: bool) -> str:
    return marks({"simulated": summary.simulated, "transductive": transductive, "zero_shot": True})


def _curve(summary: Summary) -> Table:
    mark = _mark(summary, any(variant.transductive for variant in summary.variants))
    title = f"Accuracy in %{mark} against minutes of the tested subject's recording"
    if summary.curve["minutes"].isna().any():
        title += ", which for these files need --data.seconds_per_trial"
    rows = [[*summary.axes, "minutes", "top-1", "interval", "pairwise"]]
    for _, row in summary.curve.iterrows():
        minutes = "" if math.isnan(row["minutes"]) else f"{row['minutes']:.3g}"
        figures = _percent(row["top1"]), _span(row["low"], row["high"]), _percent(row["pairwise"])
        rows.append([*row[summary.axes], minutes, *figures])
    return Table(title, rows)


def _recording_needed(summary: Summary) -> Table:
    starts = summary.curve["start"].unique().tolist()
    head = [*(axis for axis in summary.axes if axis not in AXES), "top-1"]
    rows = [[*head, *(f"from {start}" for start in starts)]]
    for curves in curves_in(summary.curve, summary.axes):
        for level in curves.levels():
            cells = (
                curves.needed(start, level) if start in curves.by_start else "missing"
                for start in starts
            )
            rows.append([*curves.labels, _percent(level), *cells])
    mark = _mark(summary, any(variant.transductive for variant in summary.variants))
    title = f"How much recording it takes to reach a top-1 accuracy in %{mark}, "
    return Table(title + "interpolated between the measured shares", rows)


def _uncertainty(
    summary: Summary, variants: list[VariantSummary], mark: str, metrics: tuple[str, str]
) -> Table:
    def cells(estimate: Estimate) -> list[str]:
        return [
            _percent(estimate.mean),
            _span(estimate.low, estimate.high),
            _percent(estimate.seed_sd),
        ]

    head = [name for metric in metrics for name in (_NAMES[metric], "interval", "seed SD")]
    rows = [[*summary.axes, *head]]
    for variant in variants:
        if variant.obstacle:
            rows.append([*variant.labels, variant.obstacle, *[""] * (len(head) - 1)])
        else:
            estimates = map(variant.estimate, metrics)
            rows.append(
                [*variant.labels, *(cell for estimate in estimates for cell in cells(estimate))]
            )
    title = f"{_TITLES[metrics]}: the mean in %{mark}, its 95 % interval over subjects, "
    title += "and its SD over seeds"
    return Table(title, rows)


def _comparisons(summary: Summary) -> Table:
    pairs = summary.comparisons.query("metric == 'top1'")
    title = (
        f"Second minus first in top-1 points{_mark(summary, False)}: paired t-tests "
        f"over subjects, Holm-corrected for {len(pairs):,} comparison(s)"
    )
    if len(pairs) > _MOST_COMPARISONS_SHOWN:
        title += f". These are the first {_MOST_COMPARISONS_SHOWN}, and comparisons.csv has all"
    rows = [["first", "second", "difference", "interval", "p", "corrected p"]]
    for pair in pairs.head(_MOST_COMPARISONS_SHOWN).itertuples():
        figures = _percent(pair.difference), _span(pair.low, pair.high)
        rows.append([pair.first, pair.second, *figures, f"{pair.p:.2g}", f"{pair.p_holm:.2g}"])
    return Table(title, rows)


def _percent(fraction: float) -> str:
    return "" if math.isnan(fraction) else f"{100 * fraction:.1f}"


def _span(low: float, high: float) -> str:
    return "" if math.isnan(low) else f"{_percent(low)} to {_percent(high)}"


def _terminal(table: Table) -> str:
    return _rendered(table, text.one_line, "simple", "{}\n")


def _markdown(table: Table) -> str:
    return _rendered(table, text.markdown, "github", "\n{}\n")


def _rendered(table: Table, escape: Callable[[str], str], form: str, note: str) -> str:
    rows = [list(map(escape, row)) for row in table.rows]
    notes = "".join(note.format(escape(sentence)) for sentence in table.notes)
    return f"{table.title}\n\n{tabulate(rows, 'firstrow', form, disable_numparse=True)}\n{notes}"


def _latex(table: Table) -> str:
    head, *body = (" & ".join(map(text.latex, row)) + r" \\" for row in table.rows)
    lines = (
        *(r"\begin{table}", r"\centering", rf"\caption{{{text.latex(table.title)}}}"),
        rf"\begin{{tabular}}{{{'l' * len(table.rows[0])}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"),
        *(rf"\par{{\footnotesize {text.latex(note)}}}" for note in table.notes),
        r"\end{table}",
    )
    return "\n".join(lines) + "\n"
