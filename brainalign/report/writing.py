"""Write the page for a run or a study, and send its figures to W&B."""

import base64
import io
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from brainalign._utils.files import atomic_file, lock_for
from brainalign._utils.text import write_csv
from brainalign.analysis.finished_run import FinishedRun, opened
from brainalign.config.values import as_list
from brainalign.errors import UserError, reading
from brainalign.report import contents
from brainalign.report.contents import Report
from brainalign.report.parts import STYLE, Drawing
from brainalign.runs.folder import RunFolder
from brainalign.runs.tracking import Tracking, finishing_wandb
from brainalign.studies.folder import StudyFolder

_DOTS_PER_INCH = 200
_MARK = '<meta name="generator" content="brainalign'


class Page:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "report.html"
        self.figures = folder / "report_figures"

    def check_usable(self) -> None:
        if self.path.exists() and _MARK.encode() not in self.path.read_bytes()[:500]:
            raise UserError(f"{self.path} is not a report from brainalign. Move it away.")

    def write(self, report: Report) -> None:
        sources = {
            drawing.name: self._save(drawing, report.simulated) for drawing in report.drawings
        }
        loader = PackageLoader("brainalign.report", ".")
        environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
        page = environment.get_template("page.html").render(
            report=report, sources=sources, version=version("brainalign")
        )
        with atomic_file(self.path) as file:
            file.write(page.encode())

    def _save(self, drawing: Drawing, simulated: bool) -> str:
        """Write the figure's files, and return it in a form that the page can hold."""
        figure = drawing.figure
        if simulated:
            figure.supxlabel("Simulated data", x=0.99, ha="right", color="#b3261e", size=9)
        # Saving would lay the figure out and draw it twice for each file.
        (canvas := FigureCanvasAgg(figure)).figure.set_dpi(_DOTS_PER_INCH)
        canvas.draw()
        with matplotlib.rc_context(
            {"figure.constrained_layout.use": False, "figure.autolayout": False}
        ):
            figure.set_layout_engine(None)
        picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        with atomic_file(png := self.figures / f"{drawing.name}.png") as file:
            picture.save(file, "png", dpi=(_DOTS_PER_INCH,) * 2, compress_level=3)
        with atomic_file(png.with_suffix(".pdf")) as file:
            figure.savefig(file, format="pdf")
        numbers = drawing.numbers.assign(simulated=True) if simulated else drawing.numbers
        write_csv(numbers, png.with_suffix(".csv"))
        if not drawing.shows_stimuli:
            return f"data:image/png;base64,{base64.b64encode(png.read_bytes()).decode()}"
        # As PNG, photographs would make the page several times as large.
        picture.save(content := io.BytesIO(), "jpeg")
        return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def write_report(
    path: Path,
    analyses: Any = None,
    without: Any = None,
    categories: Any = None,
    distractors: Any = None,
    run: str | None = None,
    wandb: bool | None = None,
    wandb_images: bool | None = None,
    plugins: Any = None,
    accelerator: str = "auto",
    **moved: Any,
) -> Path:
    study, folder, page = StudyFolder(path), RunFolder(path), Page(path)
    chosen = None if analyses is None else as_list(analyses)
    choices = contents.Choices(chosen, as_list(without), categories, distractors)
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
        return opened(folder.path, plugins, accelerator, **moved)

    with lock_for(page.path), matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # A name in another script is whole in the page's tables.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        if study.started:
            report = contents.of_study(study, look, run, choices)
        else:
            report = contents.of_run(look(folder), choices)
        page.write(report)
    if wandb is not False:
        _upload(report, page, path, bool(wandb_images))
    return page.path


def _upload(report: contents.Report, page: Page, path: Path, with_stimuli: bool) -> None:
    """Send the figures to the W&B run that this folder already has."""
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
                f"report/{drawing.name}": wandb.Image(
                    page.figures / f"{drawing.name}.png", caption=drawing.caption
                )
                for drawing in report.drawings
                if with_stimuli or not drawing.shows_stimuli
            }
        )
