"""`brainalign report`: one page of figures for a run or a study."""

import warnings
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

import matplotlib
import torch

from brainalign.cli.plugins import import_trusted
from brainalign.errors import UserError, reading
from brainalign.files import absolute, lock_for
from brainalign.report import contents
from brainalign.report.evidence import Evidence
from brainalign.report.page import Page
from brainalign.report.parts import STYLE
from brainalign.runs.folder import RunFolder
from brainalign.runs.reopening import add_places
from brainalign.runs.tracking import Tracking, finishing_wandb
from brainalign.studies.folder import StudyFolder


def run(command: str, arguments: list[str]) -> None:
    options = _parse(command, arguments)
    path = absolute(options.folder)
    study, folder, page = StudyFolder(path), RunFolder(path), Page(path)
    if not (study.started or folder.started):
        lacking = "config.yaml" if (path / "run.json").exists() else "run.json or study.json"
        raise UserError(f"{path} is neither a run's folder nor a study's: it has no {lacking}.")
    if not (study.started or folder.finished):
        raise UserError(
            f"{path} has not finished: it has no metrics.json. Repeat its `brainalign fit` command."
        )
    if options.run and not study.started:
        raise UserError(f"--run is for a study's folder, and {path} is a run's. Drop it.")
    if "true" in (options.wandb, options.upload_images):
        first = RunFolder(next(iter(study.started_runs()), path))
        if options.wandb == "false" or not first.config().get("wandb"):
            raise UserError(
                "--wandb: nothing is uploaded unless the run used W&B and this is true."
            )
    page.check_usable()
    on_gpu = options.accelerator != "cpu" and torch.cuda.is_available()
    look = partial(_evidence, options=options, device=torch.device("cuda" if on_gpu else "cpu"))
    with lock_for(page.path), matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # A name in another script is whole in the page's tables.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        if study.started:
            report = contents.of_study(study, look, options.run)
        else:
            report = contents.of_run(look(folder))
        page.write(report)
    print(f"Report{' (simulated)' * report.simulated}: {page.path}", flush=True)
    if options.wandb != "false":
        _upload(report, page, path, options.upload_images == "true")


def _parse(command: str, arguments: list[str]) -> Namespace:
    parser = ArgumentParser(f"brainalign {command}", description="Write DIR/report.html.")
    add, flag = parser.add_argument, ("true", "false")
    add("folder", metavar="DIR", help="A run's folder, or a study's.")
    add("--run", help="For a study: the run to look into, as results.csv names it.")
    add("--wandb", choices=flag, help="Send the figures, if the run used W&B.")
    add("--wandb.images", dest="upload_images", choices=flag, help="Also those that show stimuli.")
    add("--plugins", action="append", default=[], metavar="FILE_OR_MODULE")
    add("--trainer.accelerator", dest="accelerator", choices=("auto", "cpu"), default="auto")
    add_places(parser)
    return parser.parse_args(arguments)


def _evidence(folder: RunFolder, options: Namespace, device: torch.device) -> Evidence:
    folder.check_started()
    import_trusted(options.plugins, folder.plugins())
    return Evidence(folder, vars(options), device)


def _upload(report: contents.Report, page: Page, path: Path, with_stimuli: bool) -> None:
    """Into the W&B run that this folder already has."""
    folder = report.detailed.folder
    if not (settings := folder.config().get("wandb")):
        return
    import wandb

    with reading(folder.config_file, "a configuration"):
        tracking = Tracking(**settings)
    is_study = folder.path != path
    with finishing_wandb():
        if is_study:
            tracked = tracking.for_study(path).start(path, "summary")
        else:
            tracked = tracking.start(path, "fit")
        tracked.log(
            {
                f"report/{own.name}": wandb.Image(
                    page.figures / f"{own.name}.png", caption=own.caption
                )
                for section in report.sections
                for own in section.drawings
                if with_stimuli or not own.shows_stimuli
            }
        )
