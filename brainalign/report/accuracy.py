"""How well the runs did, and the papers' figures for runs on their very benchmark."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator, NullFormatter

from brainalign.alignment.terms import LOGGED_AS
from brainalign.analysis.finished_run import FinishedRun, NotApplicableError
from brainalign.data.names import subject_id, subject_label
from brainalign.evaluation.metrics import rows_of_subject
from brainalign.evaluation.results import marks, p_text
from brainalign.evaluation.statistics import interval, wilson
from brainalign.report.parts import CHANCE, Drawing, Part, error_bars, new_figure, shortened
from brainalign.studies.summary import Summary, VariantSummary
from brainalign.studies.tables import Table

# Runs that may be averaged, by the name of their variant.
Groups = dict[str, list[FinishedRun]]

_CURVES = ("train_loss", "val_loss", "val_top1", "curvature", "t", "brain_scale")
_MOST_CELLS = 1000


def of_run(run: FinishedRun) -> Iterator[Part]:
    stored, found = run.stored, []
    for subject in map(subject_id, dict.fromkeys(stored["subjects"].tolist())):
        rows = rows_of_subject(stored, subject).numpy()
        n_concepts, ranks = run.scored.shown.of_queries(rows).n_concepts, stored["ranks"][rows]
        row = {"subject": subject_label(subject), "queries": len(ranks)}
        for k in 1, 5:
            share = (ranks <= k).mean()
            names = f"top{k}", f"top{k}_low", f"top{k}_high"
            row |= zip(names, (share, *wilson(share * n_concepts, n_concepts)), strict=True)
        found.append(row | {"p_value": run.p_value_of(subject)})
    numbers, figure = pd.DataFrame(found), new_figure(2.3)
    for axes, k in zip(figure.subplots(1, 2), (1, 5), strict=True):
        shown = numbers.rename(columns={f"top{k}_low": "low", f"top{k}_high": "high"})
        errors = error_bars(shown, f"top{k}")
        axes.bar(shown["subject"], 100 * shown[f"top{k}"], 0.6, yerr=errors, capsize=3)
        _finish(axes, k, [1 / run.metrics["gallery_size"]], shown["subject"].tolist())
    if run.metrics["transductive"]:
        figure.supylabel("Transductive")
    caption = "With 95 % Wilson intervals over the concepts. The dotted line is chance."
    yield Drawing("accuracy", figure, caption, numbers)
    cells = [
        [
            row["subject"],
            *(
                "{:.1f} ({:.1f} to {:.1f})".format(
                    *(100 * row[f"top{k}{end}"] for end in ("", "_low", "_high"))
                )
                for k in (1, 5)
            ),
            p_text(row["p_value"]),
        ]
        for _, row in numbers.iterrows()
    ]
    head = ["subject", "top-1", "top-5", "against chance"]
    yield Table(f"Accuracy in %{marks(run.metrics)}", [head, *cells])


def of_study(variants: list[VariantSummary], transductive: bool) -> Iterator[Drawing]:
    subjects = list(dict.fromkeys(who for one in variants for who in one.by_subject("top1").index))
    labels = [*map(subject_label, subjects), "mean"]
    numbers = []
    figure, width = new_figure(4.2 + 0.2 * len(variants)), 0.8 / len(variants)
    for axes, k in zip(figure.subplots(2), (1, 5), strict=True):
        for number, variant in enumerate(variants):
            by_seed = variant.rows.groupby("subject", sort=False)[f"top{k}"]
            means, spreads = by_seed.mean().reindex(subjects), by_seed.std().reindex(subjects)
            values = means.dropna().to_numpy()
            heights = 100 * np.array([*means, values.mean()])
            errors = 100 * np.array([*spreads, interval(values)[1] - values.mean()])
            places = np.arange(len(labels)) + (number + 0.5) * width - 0.4
            label = shortened(variant.name, 40) if k == 1 else None
            axes.bar(places, heights, width, yerr=errors, label=label and f" {label}")
            drawn = {"subject": labels, "accuracy": heights / 100, "error_bar": errors / 100}
            numbers.append(pd.DataFrame({"variant": variant.name, "k": k} | drawn))
        _finish(axes, k, [variant.rows["_chance"].mean() for variant in variants], labels)
    figure.legend(loc="outside upper center", ncols=2)
    caption = (
        "A subject's bar shows the SD over seeds, and the mean's a 95 % interval over subjects."
    )
    if transductive:
        figure.supylabel("Transductive")
    yield Drawing("accuracy" + "_transductive" * transductive, figure, caption, pd.concat(numbers))


def calibration_curve(summary: Summary) -> Iterator[Drawing]:
    if (curve := summary.curve).empty:
        return
    by_minutes = curve["minutes"].notna().all()
    x = curve["minutes"] if by_minutes else curve["share"].astype(float)
    figure = new_figure()
    axes = figure.subplots()
    for labels, rows in curve.groupby(summary.axes[:-1], sort=False):
        name = shortened(", ".join([*labels[:-1], f"from {labels[-1]}"]), 40)
        errors = error_bars(rows, "top1")
        axes.errorbar(
            x[rows.index], 100 * rows["top1"], errors, fmt="o-", capsize=3, label=f" {name}"
        )
    unit = "Minutes" if by_minutes else "Share"
    axes.set(xlabel=f"{unit} of the tested subject's recording", ylabel="Top-1 accuracy (%)")
    axes.set_ylim(bottom=0)
    figure.legend(loc="outside upper center", ncols=2)
    caption = "At 0, none of the new recording is trained on."
    if curve["low"].notna().any():
        caption += " Bars are 95 % intervals over subjects."
    yield Drawing("calibration_curve", figure, caption, curve)


def _finish(axes: Any, k: int, chances: list[float], labels: list[str]) -> None:
    for number, level in enumerate(sorted(set(chances))):
        chance = "chance" if k == 1 and number == 0 else None
        axes.axhline(100 * min(1, k * level), **CHANCE, label=chance)
    axes.set_xticks(range(len(labels)), labels, rotation=60 if len(labels) > 4 else 0)
    axes.set(ylabel=f"Top-{k} accuracy (%)", xlim=(-0.8, len(labels) - 0.2))
    axes.set_ylim(0, min(100, axes.get_ylim()[1]))


def top_k(groups: Groups) -> Iterator[Part]:
    figure = new_figure()
    axes, numbers = figure.subplots(), []
    for name, runs in groups.items():
        ks = np.arange(1, max(run.metrics["gallery_size"] for run in runs) + 1)
        hits = [np.sort(run.stored["ranks"]).searchsorted(ks, "right") for run in runs]
        curve = 100 * np.mean([counts / counts[-1] for counts in hits], axis=0)
        numbers.append(pd.DataFrame({"variant": name, "k": ks, "accuracy": curve / 100}))
        axes.plot(ks, curve, label=f" {shortened(name, 40)}")
    for number, size in enumerate({runs[0].metrics["gallery_size"] for runs in groups.values()}):
        ks = np.arange(1, size + 1)
        axes.plot(ks, 100 * ks / size, **CHANCE, label=None if number else " chance")
    axes.set(xscale="log", xlabel="k", ylabel="Top-k accuracy (%)", ylim=(0, 101))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    figure.legend(loc="outside upper center", ncols=2)
    yield Drawing(
        "top_k", figure, "How often the seen image is among the k best.", pd.concat(numbers)
    )


def training(groups: Groups) -> Iterator[Part]:
    logs = {name: [run.history() for run in runs] for name, runs in groups.items()}
    present = pd.concat(
        log.assign(
            run="/".join(run.folder.path.parts[-3:]) if len(groups) + len(runs) > 2 else name
        )
        for name, runs in groups.items()
        for run, log in zip(runs, logs[name], strict=True)
    )
    terms = [name for name in present if name.startswith(LOGGED_AS)]
    if not (curves := [name for name in _CURVES if name in present] + terms):
        raise NotApplicableError("The run's folder holds no log of its epochs.")
    n_columns = min(2, len(curves))
    figure = new_figure(0.6 + 2 * (n_rows := -(-len(curves) // n_columns)))
    for place, curve in enumerate(curves, start=1):
        axes = figure.add_subplot(n_rows, n_columns, place)
        for number, (name, of_group) in enumerate(logs.items()):
            for count, log in enumerate(log for log in of_group if curve in log):
                label = f" {shortened(name, 40)}" if (place, count) == (1, 0) else None
                style: dict[str, Any] = {
                    "color": f"C{number}",
                    "alpha": 1 if len(of_group) == 1 else 0.5,
                }
                axes.plot(
                    log.index + 1, log[curve], ".-" if len(log) < 10 else "-", **style, label=label
                )
        axes.set(xlabel="Epoch", ylabel=shortened(curve.removeprefix(LOGGED_AS), 24))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    if len(logs) > 1:
        figure.legend(loc="outside upper center", ncols=2)
    caption = (
        "Each line is one run. A loss term is shown before its weight."
        if terms
        else "Each line is one run."
    )
    yield Drawing(
        "training",
        figure,
        caption,
        present[["run", *curves]].set_axis(present.index + 1).reset_index(),
    )


def score_matrix(run: FinishedRun) -> Iterator[Part]:
    stored = run.stored
    first = np.flatnonzero(stored["subjects"] == stored["subjects"][0])
    rows = first[np.argsort(stored["targets"][first], kind="stable")][:_MOST_CELLS]
    columns = stored["targets"][rows].max() + 1
    figure = new_figure(5)
    axes = figure.subplots()
    shown = axes.imshow(stored["scores"][rows, :columns], aspect="auto", interpolation="nearest")
    axes.set(xlabel="Image", ylabel="Query")
    figure.colorbar(shown, label="Score")
    who = subject_label(subject_id(stored["subjects"][0]))
    caption = f"{len(rows):,} queries of {who}, sorted so that the true pairs lie on the diagonal."
    numbers = pd.DataFrame(stored["scores"][rows, :columns], columns=stored["gallery"][:columns])
    numbers.insert(0, "query", stored["queries"][rows], allow_duplicates=True)
    yield Drawing("scores", figure, caption, numbers)


# Each data set's title, subjects and training images.
_BENCHMARKS = {"ThingsEEG2": ("THINGS-EEG2", 10, 16_540), "ThingsMEG": ("THINGS-MEG", 4, 19_848)}
_WAYS = 200
_TOP1 = {
    ("ThingsEEG2", "within subject"): {
        "UBP": 50.9,
        "NeuroBridge": 63.2,
        "HyFI": 68.2,
        "Multi-blur": 80.0,
    },
    ("ThingsEEG2", "across subjects"): {
        "UBP": 12.4,
        "NeuroBridge": 19.0,
        "HyFI": 15.1,
        "Multi-blur": 20.0,
    },
    ("ThingsMEG", "within subject"): {"UBP": 26.7, "NeuroBridge": 32.2, "HyFI": 35.8},
    ("ThingsMEG", "across subjects"): {
        "UBP": 2.2,
        "NeuroBridge": 3.4,
        "HyFI": 3.2,
        "Multi-blur": 5.3,
    },
}


def published_tables(runs: Sequence[FinishedRun]) -> Iterator[Table]:
    for key in dict.fromkeys(filter(None, map(benchmark_of, runs))):
        name, n_subjects, _ = _BENCHMARKS[key[0]]
        title = (
            f"Published, and not measured here: {name} {key[1]}, {_WAYS}-way, the mean of "
            f"{n_subjects} subjects"
        )
        rows = [[method, f"{top1:.1f}"] for method, top1 in _TOP1[key].items()]
        yield Table(title, [["method", "published top-1 in %"], *rows])


def benchmark_of(run: FinishedRun) -> tuple[str, str] | None:
    metrics, data = run.metrics, run.metrics["data"]
    if data["name"] not in _BENCHMARKS or metrics["caveats"]:
        return None
    _, n_subjects, n_concepts = _BENCHMARKS[data["name"]]
    options = run.folder.config()["data"]["init_args"]
    if any(options.get(name) for name in ("split", "fold", "test_sessions")):
        return None
    trained, tested = data["subjects"], data["test_subjects"]
    # Validation takes whole concepts, which rounds.
    share = metrics["n_train"] / (n_concepts * len(trained) * (1 - options["val_fraction"]))
    whole = abs(share - 1) < 0.001 and options["test_repetitions"] is None
    if not whole or (metrics["gallery_size"], metrics["n_queries"]) != (_WAYS, _WAYS):
        return None
    if trained == tested:
        return data["name"], "within subject"
    left_out = len(trained) == n_subjects - 1 and tested[0] not in trained
    return (data["name"], "across subjects") if left_out else None
