"""Which sections a run's report has, and which a study's."""

import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import chain

from brainalign.analysis.finished_run import FinishedRun, NotApplicableError
from brainalign.caveats import sentences
from brainalign.data.names import subject_label
from brainalign.errors import UserError, listing, suggestion
from brainalign.evaluation.results import unmarked_caveats
from brainalign.report import accuracy, answer, controls, geometry, information, pictures, signals
from brainalign.report.accuracy import published_tables
from brainalign.report.parts import Drawing, Part, Section
from brainalign.runs.folder import RunFolder
from brainalign.studies.folder import StudyFolder
from brainalign.studies.results import check_alike, results_of
from brainalign.studies.summary import summary_of
from brainalign.studies.tables import tables

log = logging.getLogger(__name__)

# A figure has only so many colours.
_MOST_VARIANTS = 10
# The parts that need the run's data. The last two are made only if they are asked for.
ANALYSES = (
    *("repetitions", "time", "masking", "categories", "similarity", "pictures", "geometry"),
    *("queries", "training_size"),
)


@dataclass(frozen=True)
class Choices:
    """The report's options that say what it holds."""

    analyses: Collection[str] | None = None
    without: Collection[str] = ()
    categories: str | None = None
    distractors: str | None = None

    def __post_init__(self) -> None:
        for name in {*(self.analyses or ()), *self.without} - {*ANALYSES, "none", "all"}:
            raise UserError(f"There is no analysis {name}. {suggestion(name, ANALYSES)}")
        if {"none", "all"} & {*self.without}:
            raise UserError("--without takes names. For no analyses, use --analyses none.")
        if self.analyses and "none" in self.analyses and {*self.analyses} != {"none"}:
            raise UserError("--analyses takes none, or names. Drop one.")
        if self.categories and not self.wants("categories", False):
            raise UserError("--categories is for the analysis that is left out. Drop one.")

    def wants(self, name: str, transductive: bool) -> bool:
        usual = ANALYSES[: -1 if transductive else -2]
        chosen = usual if self.analyses is None else self.analyses
        return (name in chosen or "all" in chosen) and name not in self.without


@dataclass
class Report:
    """A page's content. `answer` begins with the verdict, and `detailed` is the run looked into."""

    title: str
    answer: list[str]
    facts: dict[str, str]
    sections: list[Section]
    simulated: bool
    caveats: list[str]
    detailed: FinishedRun

    @property
    def drawings(self) -> list[Drawing]:
        return [drawing for section in self.sections for drawing in section.drawings]


def of_run(run: FinishedRun, choices: Choices) -> Report:
    groups = {"this run" + " (transductive)" * run.metrics["transductive"]: [run]}
    first = _section("Accuracy", chain(accuracy.of_run(run), published_tables([run])))
    sections = [first, *_details(run, groups, choices, "")]
    found = {drawing.name: drawing.numbers for section in sections for drawing in section.drawings}
    simulated, caveats = run.metrics["simulated"], sentences(unmarked_caveats(run.metrics))
    opening = answer.of_run(run, found), answer.facts_of(run)
    return Report(run.folder.path.name, *opening, sections, simulated, caveats, run)


def of_study(
    study: StudyFolder,
    look: Callable[[RunFolder], FinishedRun],
    chosen: str | None,
    choices: Choices,
) -> Report:
    planned = study.runs()
    runs = {
        study.name_of(run.folder.path): look(run.folder) for run in planned if run.has_test_result
    }
    if not runs:
        raise UserError(f"No run in {study.path} has finished. Repeat its `brainalign study`.")
    check_alike([run.folder for run in runs.values()])
    # The first, and never the best. A cross-validation's name stands for its first fold.
    wanted = chosen.strip("/") if chosen else "runs"
    if not (name := next(iter(_under(wanted, runs)), None)):
        raise UserError(f"--run: {wanted} is no finished run. Choose from {listing(runs)}.")

    results = results_of(study, planned)
    for row in results.index[results["p_value"].isna() & results["top1"].notna()]:
        results.loc[row, "p_value"] = runs[results["run"][row]].p_value_of(results["subject"][row])
    summary = summary_of(study, results)
    whole = [variant for variant in summary.variants if not variant.obstacle]
    overview = _section("Accuracy", chain(tables(summary), published_tables(list(runs.values()))))
    overview.drawings += accuracy.calibration_curve(summary)
    groups: accuracy.Groups = {}
    for transductive in False, True:
        if alike := [one for one in whole[:_MOST_VARIANTS] if one.transductive == transductive]:
            overview.drawings += accuracy.of_study(alike, transductive)
            for one in alike:
                names = (fold for row in one.rows["run"].unique() for fold in _under(row, runs))
                groups[one.name] = [runs[fold] for fold in names]
    if len(groups) < len(summary.tested):
        overview.remarks.append(
            f"The figures show {len(groups)} of the {len(summary.tested)} variants: at most "
            f"{_MOST_VARIANTS}, and none with missing or unlike runs."
        )
    details = _details(
        runs[name], groups or {name: [runs[name]]}, choices, f"This shows one run, {name}."
    )
    folds = f", {summary.n_folds} folds" if summary.n_folds else ""
    facts = {
        "Runs": f"{sum(run.folder.trained for run in planned)} of {len(planned)} finished: "
        f"{len(summary.variants)} variant(s), {summary.n_seeds} seed(s){folds}",
        "Subjects": listing(map(subject_label, summary.subjects), limit=12),
    }
    # One run stands for each variant.
    by_variant = [answer.facts_of(members[0]) for members in groups.values()]
    for fact in "Model", "Data", "Window", "Cleaning", "Backbone":
        if values := list(dict.fromkeys(one[fact] for one in by_variant if fact in one)):
            facts[fact] = (
                values[0]
                if len(values) == 1
                else f"By variant: {' | '.join(values[:3])}" + " | ..." * (len(values) > 3)
            )
    caveats = [f"{caveat} ({whose})" for caveat, whose in summary.caveats.items()]
    opening = answer.of_study(summary), facts
    return Report(
        study.path.name, *opening, [overview, *details], summary.simulated, caveats, runs[name]
    )


def _under(name: str, runs: Iterable[str]) -> list[str]:
    return [run for run in runs if f"{run}/".startswith(f"{name}/")]


def _details(
    run: FinishedRun, groups: accuracy.Groups, choices: Choices, remark: str
) -> list[Section]:
    """Make the sections on one run. Each part is a generator, and runs only if it is wanted."""
    leading = [
        ("Repetitions", "repetitions", controls.repetitions(run)),
        ("Time", "time", signals.over_time(run)),
        ("Channels", "masking", signals.channels(run)),
        ("Categories", "categories", information.categories(run, choices.categories)),
        ("Similarity with each view", "similarity", information.similarity(run)),
        ("Distractors", "", controls.distractors(run, choices.distractors)),
        ("Queries scored together", "queries", controls.queries(run)),
        ("Amount of training data", "training_size", controls.training_size(run)),
    ]
    folded = [
        ("Masked time windows", "masking", signals.windows(run)),
        ("N-way accuracy", "", controls.ways(run)),
        ("Top-k curve", None, accuracy.top_k(groups)),
        ("Retrievals", "pictures", pictures.retrievals(run)),
        ("Training", None, accuracy.training(groups)),
        ("Score matrix", "", accuracy.score_matrix(run)),
        ("Views and their nearest images", "pictures", pictures.views(run)),
        ("Distance from the root", "geometry", geometry.root_distances(run)),
        ("The position t", "geometry", geometry.positions(run)),
        ("Images with extreme t", "geometry", geometry.extreme_positions(run)),
        ("The Poincaré disk", "geometry", geometry.disk(run)),
    ]
    is_special = run.metrics["transductive"] or run.has_templates
    sections = []
    for at, (title, name, parts) in enumerate([*leading, *folded]):
        if name and not choices.wants(name, run.metrics["transductive"]):
            continue
        section = _section(title, parts)
        section.folded = at >= len(leading)
        is_scored_plainly = name in ("repetitions", "masking") or title == "Distractors"
        if section.has_content and is_scored_plainly and is_special:
            section.remarks.append("This is without the run's calibration or templates.")
        if section.has_content and remark and name is not None:
            section.remarks.insert(0, remark)
        if section.has_content or section.remarks:
            sections.append(section)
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
    except NotApplicableError as reason:
        section.remarks.append(str(reason))
    return section
