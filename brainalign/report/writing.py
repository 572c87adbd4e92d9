"""Write the page for a run or a study, and send its figures to W&B."""

import warnings
from pathlib import Path
from typing import Any

import matplotlib

from brainalign._utils.files import lock_for
from brainalign.config.plugin_files import import_trusted
from brainalign.errors import UserError, reading
from brainalign.report import contents
from brainalign.report.finished_run import FinishedRun
from brainalign.report.page import Page
from brainalign.report.parts import STYLE
from brainalign.runs.folder import RunFolder
from brainalign.runs.reopening import check_places, device_for
from brainalign.runs.tracking import Tracking, finishing_wandb
from brainalign.studies.folder import StudyFolder


def write_report(
    path: Path,
    run: str | None = None,
    wandb: bool | None = None,
    wandb_images: bool | None = None,
    plugins: Any = None,
    accelerator: str = "auto",
    **moved: Any,
) -> Path:
    study, folder, page = StudyFolder(path), RunFolder(path), Page(path)
    check_places(moved)
    if run and not study.started:
        raise UserError(f"--run is for a study's folder, and {path} is a run's. Drop it.")
    if wandb or wandb_images:
        first = RunFolder(next(iter(study.started_runs()), path))
        if wandb is False or not first.config().get("wandb"):
            raise UserError(
                "--wandb: nothing is uploaded unless the run used W&B and this is true."
            )
    page.check_usable()

    def look(folder: RunFolder) -> FinishedRun:
        folder.check_started()
        import_trusted(plugins, folder.plugins())
        return FinishedRun(folder, moved, device_for(accelerator))

    with lock_for(page.path), matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # A name in another script is whole in the page's tables.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        if study.started:
            report = contents.of_study(study, look, run)
        else:
            report = contents.of_run(look(folder))
        page.write(report)
    if wandb is not False:
        _upload(report, page, path, bool(wandb_images))
    return page.path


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
