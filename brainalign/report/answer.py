"""The sentences and facts that a report opens with."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from brainalign.analysis.finished_run import FinishedRun, NotApplicableError
from brainalign.data.names import subject_label
from brainalign.data.preprocessing.fitted import Preprocessing
from brainalign.data.summary import cleaning_of
from brainalign.errors import UserError, listing
from brainalign.evaluation.results import caveats_in, marks, p_text
from brainalign.evaluation.statistics import ALPHA, wilson
from brainalign.registry import from_recipe
from brainalign.studies.savings import curves_in
from brainalign.studies.summary import Summary, VariantSummary
from brainalign.vision.layers import backbone_names

_MOST_VARIANTS_NAMED = 3


def of_run(run: FinishedRun, found: dict[str, pd.DataFrame]) -> list[str]:
    """The verdict first. `found` has the tables behind the page's figures, by their names."""
    metrics, size = run.metrics, run.metrics["gallery_size"]
    count = run.scored.shown.n_concepts
    low, high = wilson(metrics["top1"] * count, count)
    sentences = [
        f"Decoding {_verdict(run)}{marks(metrics)}: {p_text(run.p_value)}.",
        f"The seen image ranked first of {size:,} for {metrics['top1']:.1%} of "
        f"{metrics['n_queries']:,} queries (95% interval {low:.1%} to {high:.1%}), where chance is "
        f"{1 / size:.1%}. Pairwise accuracy is {metrics['pairwise']:.1%}, against 50%.",
    ]
    if from_drift := metrics.get("pairwise_from_drift"):
        sentences.append(f"Slow drift alone could give a pairwise accuracy of {from_drift:.1%}.")
    if "repetitions" in found:
        top1 = found["repetitions"].set_index("repetitions")["top1"]
        few = (
            f"{top1[n]:.1%} from {name}"
            for n, name in ((1, "single trials"), (4, "means of 4"))
            if n in top1
        )
        how = "Scored plainly, top-1" if metrics["transductive"] or run.has_templates else "Top-1"
        sentences.append(f"{how} accuracy is {' and '.join(few)}.")
    if "time" in found and (spans := significant_spans(found["time"])):
        sentences.append(f"A linear model tells the images apart from about {spans}.")
    return sentences


def _verdict(run: FinishedRun) -> str:
    codes = {caveat.code for caveat in caveats_in(run.metrics)}
    if run.p_value >= ALPHA:
        return "cannot be told from drift" if "drift" in codes else "cannot be told from chance"
    if codes & {"order_unknown", "p_value_unchecked", "blocks"}:
        return "is above chance, unless that is due to drift"
    return "is above chance"


def significant_spans(table: pd.DataFrame) -> str:
    stretch = (table["significant"] != table["significant"].shift()).cumsum()
    spans = table[table["significant"]].groupby(stretch).agg({"start": "min", "end": "max"})
    return listing((f"{1000 * a:.0f} to {1000 * b:.0f} ms" for a, b in spans.to_numpy()), 3)


def of_study(summary: Summary) -> list[str]:
    whole = [variant for variant in summary.variants if not variant.obstacle]
    tested = [variant for variant in whole if variant.rows["p_value"].notna().all()]
    mark = " (simulated)" if summary.simulated else ""
    above = sum(variant.n_above_chance() for variant in tested)
    cases = sum(variant.rows["subject"].nunique() for variant in tested)
    unit = "subjects" if len(summary.tested) == 1 else "pairs of a variant and a subject"
    if not cases:
        return [f"No variant has runs that can be averaged{mark}."]
    sentences = [f"Decoding is above chance in {above} of {cases} {unit}{mark}."]
    if summary.choose_by:
        count = len(summary.variants)
        sentences.append(f"Of {count} variants, only the best in {summary.choose_by} was tested.")
    if not summary.curve.empty:
        return sentences + _of_curves(summary)[: 3 * _MOST_VARIANTS_NAMED]
    ranked = sorted(whole, key=lambda variant: -variant.estimate("top1").mean)
    if len(ranked) > _MOST_VARIANTS_NAMED:
        sentences.append(f"Of {len(ranked)} variants, these had the highest and the lowest top-1:")
        ranked = [*ranked[: _MOST_VARIANTS_NAMED - 1], ranked[-1]]
    sentences += [_of_variant(variant, len(summary.variants) > 1) for variant in ranked]
    if len(pairs := summary.comparisons.query("metric == 'top1'")):
        n = int((pairs["p_holm"] < ALPHA).sum())
        sentences.append(f"{n} of {len(pairs):,} paired comparisons in top-1 are significant.")
    return sentences


def _of_curves(summary: Summary) -> list[str]:
    def point(row: pd.Series) -> str:
        known = not np.isnan(row["minutes"])
        amount = f"{row['minutes']:.3g} minutes" if known else f"a share of {row['share']}"
        return f"{row['top1']:.1%} with {amount}"

    sentences = []
    for curves in curves_in(summary.curve, summary.axes):
        for start, rows in curves.by_start.items():
            name = ", ".join([*curves.labels, f"From {start}"])
            first, last = point(rows.iloc[0]), point(rows.iloc[-1])
            sentences.append(f"{name}, top-1 goes from {first} of the new recording to {last}.")
        if (best := curves.best_from_scratch) and len(curves.by_start) > 1:
            needs = (f"From {start}: {curves.needed(start, best)}." for start in curves.by_start)
            sentences.append(f"What does it take to reach {best:.1%}? {' '.join(needs)}")
    return sentences


def _of_variant(variant: VariantSummary, named: bool) -> str:
    top1, pairwise = (variant.estimate(name) for name in ("top1", "pairwise"))
    span = "" if np.isnan(top1.low) else f" (95% interval {top1.low:.1%} to {top1.high:.1%})"
    name = f"{variant.name}: top-1" if named or variant.transductive else "Top-1"
    return (
        f"{name} is {top1.mean:.1%}{span}, where chance is {variant.rows['_chance'].mean():.1%}. "
        f"Pairwise accuracy is {pairwise.mean:.1%}."
    )


def facts_of(run: FinishedRun) -> dict[str, str]:
    """List the facts on how a run's figure came about, by their titles."""
    metrics, data, config = run.metrics, run.metrics["data"], run.folder.config()
    encoder = config["model"].get("init_args", {}).get("encoder")
    subjects = listing(map(subject_label, data["subjects"]), 12)
    facts = {
        "Model": " with ".join(part["class_path"] for part in (config["model"], encoder) if part),
        "Data": f"{data['name']} ({data['layout']})",
        "Trained on": f"{metrics['n_train']:,} rows of {subjects}",
        "Tested on": listing(map(subject_label, data["test_subjects"]), 12),
        "Chosen by": metrics["selected_by"].replace("_", " "),
    }
    with suppress(NotApplicableError):
        spec, options = run.record["spec"], run.record["data"]["options"]
        cleaning = map(_cleaning_and_whitening, run.reopened.preprocessing.values())
        name = _backbones_in(options)
        if options["features"]:
            name += ", ready features"
        facts |= {
            "Window": f"{spec['times'][0]:g} to {spec['times'][-1]:g} s at {spec['sfreq']:g} Hz, "
            f"{len(spec['channels'])} channels",
            "Cleaning": " / ".join(dict.fromkeys(cleaning)),
            "Backbone": f"{name}; views {listing(spec['views'])}",
        }
    return facts


def _cleaning_and_whitening(steps: Preprocessing) -> str:
    treatment = steps.treatment
    text = f"{cleaning_of(steps)}; whitening {treatment.whitening}".removeprefix("none; ")
    if treatment.prewhitened != "none":
        text += f" (the files have {treatment.prewhitened})"
    return text


def _backbones_in(options: dict[str, Any]) -> str:
    """Name the backbones that the views in a checkpoint's data options went through."""
    try:
        return listing(backbone_names(*from_recipe([options["views"], options["backbone"]])))
    except UserError:
        return "not known without the run's plug-ins"
