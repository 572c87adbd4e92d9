"""`brainalign study`: a run for each variant, subject and seed, one after another."""

import json
import re
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout

from brainalign.cli import fit
from brainalign.cli.arguments import Arguments
from brainalign.cli.lightning import BrainalignCLI
from brainalign.errors import UserError
from brainalign.files import claimed
from brainalign.runs.folder import RunFolder
from brainalign.spec import Subject
from brainalign.studies.folder import PlannedRun, StudyFolder
from brainalign.studies.grid import variants
from brainalign.studies.tables import write_tables


def run(command: str, arguments: list[str]) -> None:
    options, fit_words = _parse(command, arguments)
    study, common = StudyFolder(options.study_dir), Arguments(fit_words)
    base = common.without_grid()
    runs: list[PlannedRun] = []
    for number, variant in enumerate(variants(common.grid), start=1):
        # The variant comes last, so that its labels are true whatever else was typed.
        cli = BrainalignCLI(command, base + variant.words)
        fit.check_selection(cli)
        for subject, fold in _folds(cli).items():
            for seed in options.seeds:
                path = study.run_folder(number, variant, subject, seed)
                own = [*fold, f"--seed_everything={seed}", f"--run_dir={path}"]
                runs.append(
                    PlannedRun(variant, subject, seed, RunFolder(path), base + variant.words + own)
                )

    plan = {
        "grid": json.loads(json.dumps(common.grid, default=str)),
        "subjects": list(dict.fromkeys(planned.subject for planned in runs)),
        "seeds": options.seeds,
    }
    study.check_plan(plan)
    if options.dry_run:
        for planned in runs:
            print(planned.folder.path.relative_to(study.path), *planned.variant.words)
        print(
            f"{len(runs)} runs, of which {sum(own.folder.finished for own in runs)} have finished"
        )
        return
    with claimed(study.path, "--study_dir"):
        _check_started(runs)
        failures = _run_all(study, runs, plan)
        print(write_tables(study, runs), f"Study folder: {study.path}", sep="\n")
    if failures:
        raise UserError(f"{len(failures)} of {len(runs)} runs failed. The first:\n{failures[0]}")


def _parse(command: str, arguments: list[str]) -> tuple[Namespace, list[str]]:
    parser = ArgumentParser(
        f"brainalign {command}",
        description="A run for each variant, subject and seed. It also takes the options of `fit`.",
        allow_abbrev=False,
    )
    parser.add_argument("--study_dir", required=True, help="Where the runs and the tables go.")
    parser.add_argument("--seeds", default="[0]", help="As in '[0, 1]'. Default: 0.")
    parser.add_argument("--dry_run", action="store_true", help="Only list the runs.")
    options, rest = parser.parse_known_args(arguments)
    if not re.fullmatch(r"\[?\s*\d{1,9}(\s*,\s*\d{1,9})*\s*\]?", options.seeds):
        raise UserError(f"--seeds takes numbers as in '[0, 1]', not {options.seeds}.")
    options.seeds = sorted(set(map(int, re.findall(r"\d+", options.seeds))))
    for word in rest:
        if (option := word.partition("=")[0]) in ("--run_dir", "--seed_everything", "--ckpt_path"):
            raise UserError(f"{option} is for one run. A study takes --study_dir and --seeds.")
    return options, rest


def _folds(cli: BrainalignCLI) -> dict[Subject, list[str]]:
    """The words that make each subject the tested one."""
    data = cli.datamodule
    return {
        subject: [
            f"--data.subjects={json.dumps(train)}",
            f"--data.test_subjects={json.dumps([subject])}",
        ]
        for subject, train in data.subject_choice.folds(data.find_subjects(), data.root).items()
    }


def _check_started(runs: list[PlannedRun]) -> None:
    """Refuse a changed configuration before any new run could be made with it."""
    for planned in runs:
        if planned.folder.started:
            fit.check_folder(BrainalignCLI("study", planned.words), planned.folder, "--study_dir")


def _run_all(study: StudyFolder, runs: list[PlannedRun], plan: dict[str, object]) -> list[str]:
    """Returns what went wrong. One run's failure does not stop the others."""
    failures = []
    study.write_plan(plan)
    for number, planned in enumerate(runs, start=1):
        if planned.folder.finished:
            continue
        name = planned.folder.path.relative_to(study.path)
        with redirect_stdout(sys.stderr):
            print(f"\nRun {number} of {len(runs)}: {name}")
            try:
                fit.run("fit", planned.words)
            except UserError as error:
                failures.append(f"{name}: {error}")
                print(f"Failed: {error}")
    return failures
