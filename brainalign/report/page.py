"""Write a report as one HTML page, and its figures as files."""

import base64
import io
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from brainalign._utils.files import atomic_file
from brainalign.errors import UserError
from brainalign.report.contents import Report
from brainalign.report.parts import Drawing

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
        drawings = [own for section in report.sections for own in section.drawings]
        sources = {own.name: self._save(own, report.simulated) for own in drawings}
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
        for kind in "png", "pdf":
            with atomic_file(self.figures / f"{drawing.name}.{kind}") as file:
                figure.savefig(file, format=kind, dpi=_DOTS_PER_INCH)
        # As PNG, photographs would make the page several times as large.
        kind, content = "jpeg" if drawing.shows_stimuli else "png", io.BytesIO()
        figure.savefig(content, format=kind, dpi=_DOTS_PER_INCH)
        return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
