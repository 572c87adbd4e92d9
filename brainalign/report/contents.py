"""Which sections a run's report has, and which a study's."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain

from brainalign.data.names import subject_label
from brainalign.errors import UserError, listing
from brainalign.evaluation.results import unmarked
from brainalign.report import accuracy, geometry, pictures, signals
from brainalign.report.accuracy import published_tables
from brainalign.report.finished_run import FinishedRun
from brainalign.report.parts import Drawing, LeftOut, Part, Section
from brainalign.runs.folder import RunFolder
from brainalign.studies.folder import StudyFolder, check_alike
from brainalign.studies.summary import Summary
from brainalign.studies.tables import tables

log = logging.getLogger(__name__)

# A figure has only so many colours.
_MOST_VARIANTS = 10
_OF_ONE_RUN = {
    "Score matrix": accuracy.score_matrix,
    "Retrievals": pictures.retrievals,
    "Distance from the root": geometry.root_distances,
    "The position t": geometry.positions,
    "Images with extreme t": geometry.extreme_positions,
    "Views and their nearest images": pictures.views,
    "The Poincaré disk": geometry.disk,
    "Repetitions": signals.repetitions,
    "Masked time windows": signals.windows,
    "Masked channels": signals.channels,
}


@dataclass
class Report:
    """`detailed` is the run whose model is looked into."""

    title: str
    facts: dict[str, str]
    sections: list[Section]
    simulated: bool
    caveats: list[str]
    detailed: FinishedRun


def of_run(run: FinishedRun) -> Report:
    groups = {"this run" + " (transductive)" * run.metrics["transductive"]: [run]}
    sections = [
        _section("Accuracy", chain(accuracy.of_run(run), published_tables([run]))),
        _section("Top-k curve", accuracy.top_k(groups)),
        _section("Training", accuracy.training(groups)),
        *_details(run, ""),
    ]
    simulated, caveats = run.metrics["simulated"], unmarked(run.metrics["caveats"])
    return Report(run.folder.path.name, _facts(run), sections, simulated, caveats, run)


def of_study(
    study: StudyFolder, look: Callable[[RunFolder], FinishedRun], chosen: str | None
) -> Report:
    results = study.results_of(study.runs())
    finished = results.dropna(subset="top1")["run"].unique().tolist()
    if not finished:
        raise UserError(f"No run in {study.path} has finished. Repeat its `brainalign study`.")
    runs = {name: look(RunFolder(study.path / name)) for name in finished}
    check_alike([run.folder for run in runs.values()])
    # The first, and never the best.
    name = chosen.strip("/") if chosen else finished[0]
    if name not in runs:
        raise UserError(f"--run: {name} is no finished run. Choose from {listing(finished)}.")

    summary = Summary(results, study.axes())
    whole = [variant for variant in summary.variants if not variant.obstacle]
    overview = _section("Accuracy", chain(tables(summary), published_tables(list(runs.values()))))
    groups: accuracy.Groups = {}
    for transductive in False, True:
        if alike := [one for one in whole[:_MOST_VARIANTS] if one.transductive == transductive]:
            members = {one.name: [runs[n] for n in one.rows["run"].unique()] for one in alike}
            overview.drawings += accuracy.of_study(alike, members, transductive)
            groups |= members
    if len(groups) < len(summary.variants):
        overview.remarks.append(
            f"The figures show {len(groups)} of the {len(summary.variants)} variants: at most "
            f"{_MOST_VARIANTS}, and none with missing or unlike runs."
        )
    groups = groups or {name: [runs[name]]}
    sections = [
        overview,
        _section("Top-k curve", accuracy.top_k(groups)),
        _section("Training", accuracy.training(groups)),
        *_details(runs[name], f"This shows one run, {name}."),
    ]
    facts = {
        "Runs": f"{len(finished)} of {results['run'].nunique()} finished",
        "Subjects": listing(map(subject_label, summary.subjects), limit=12),
        "Seeds": str(summary.n_seeds),
        "Variants": str(len(summary.variants)),
    }
    caveats = [f"{caveat} ({whose})" for caveat, whose in summary.caveats.items()]
    return Report(study.path.name, facts, sections, summary.simulated, caveats, runs[name])


def _details(run: FinishedRun, remark: str) -> list[Section]:
    sections = [_section(title, make(run)) for title, make in _OF_ONE_RUN.items()]
    if run.metrics["transductive"]:
        for section in sections[-3:]:
            section.remarks.append("This is without the run's calibration.")
    for section in sections:
        if remark and section.drawings:
            section.remarks.insert(0, remark)
    return sections


def _section(title: str, parts: Iterable[Part]) -> Section:
    log.info("Drawing: %s", title)
    section = Section(title)
    try:
        for part in parts:
            if isinstance(part, Drawing):
                section.drawings.append(part)
            else:
                section.tables.append(part)
    except LeftOut as reason:
        section.remarks.append(str(reason) if section.tables else f"Left out. {reason}")
    return section


def _facts(run: FinishedRun) -> dict[str, str]:
    metrics, data = run.metrics, run.metrics["data"]
    model = run.folder.config()["model"]
    encoder = model.get("init_args", {}).get("encoder")
    return {
        "Model": " with ".join(part["class_path"] for part in (model, encoder) if part),
        "Data": f"{data['name']} ({data['layout']})",
        "Trained on": f"{metrics['n_train']:,} rows of "
        + listing(map(subject_label, data["subjects"]), 12),
        "Task": f"{metrics['gallery_size']:,}-way" + ", transductive" * metrics["transductive"],
        "Chosen by": metrics["selected_by"].replace("_", " "),
    }
