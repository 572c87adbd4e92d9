import math
import shutil
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from fakes import CHANNELS, Study
from matplotlib.figure import Figure
from wandb_files import TRACKED, read_back

from brainalign import analysis
from brainalign.analysis import opened
from brainalign.analysis.horopca import horopca, on_disk
from brainalign.errors import UserError
from brainalign.evaluation.statistics import wilson
from brainalign.geometries import Lorentz
from brainalign.report import writing
from brainalign.report.accuracy import published_tables
from brainalign.report.answer import facts_of
from brainalign.report.contents import Choices

LEARN = "--trainer.max_epochs=30", "--model.learning_rate=0.02", "--early_stopping=null"


@pytest.fixture(autouse=True)
def _coarse_figures(monkeypatch):
    monkeypatch.setattr(writing, "_DOTS_PER_INCH", 20)


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(Path(folder, "report.html").read_text())
        self.figures = {path.stem for path in Path(folder, "report_figures").glob("*.pdf")}

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text


def distances(points):
    return Lorentz().double().distance(points, points).detach().fill_diagonal_(0)


@pytest.mark.parametrize("seed", range(4))
def test_horopca_recovers_a_plane_that_misses_the_origin(seed):
    torch.manual_seed(seed)
    flat = Lorentz().lift((0.3 + 0.3 * seed) * torch.randn(40, 2).double()).detach()
    points = torch.nn.functional.pad(flat, (0, 18))
    # A boost along an axis outside the plane, and then a rotation.
    points[:, 2] = math.sinh(1.2) * (1 + flat.square().sum(1)).sqrt()
    points = points @ torch.linalg.qr(torch.randn(20, 20).double()).Q
    projected = horopca(points)
    torch.testing.assert_close(distances(projected), distances(flat), rtol=0, atol=1e-5)
    radii = on_disk(projected).norm(dim=1)
    torch.testing.assert_close(2 * radii.atanh(), distances(flat)[0], rtol=0, atol=1e-5)


def test_horopca_shortens_distances_and_improves_on_its_start():
    points = Lorentz().lift(torch.randn(40, 6).double() / 2).detach()
    start, found = (distances(horopca(points, steps)) for steps in (1, 60))
    assert (found <= distances(points) + 1e-6).all()
    assert found.square().mean() > start.square().mean()


class Planted(Study):
    """All that the responses say is in Oz, from 16 to 28 ms."""

    def eeg(self, subject, split):
        shape = super().eeg(subject, split).shape
        signals = 0.03 * np.random.default_rng(len(split)).normal(size=shape)
        signals[:, :, CHANNELS.index("Oz"), 4:7] += 3 * self.features(split)[:, None, :3]
        return signals.astype(np.float16)


def test_masking_finds_a_planted_signal(cli):
    study = Planted(n_train=100, n_test=40)
    study.write_ubp(Path("data/things-eeg2"))
    features = f"--data.features={study.write_npz('features.npz')}"
    run = cli.fit(features, "--data.batch_size=100", *LEARN, "--model.learning_rate=0.005")
    by_channel, by_window = analysis.masked_channels(run.path), analysis.masked_windows(run.path)
    assert by_channel["channel"][by_channel["matters"]].tolist() == ["Oz"]
    assert by_window["start"][by_window["matters"]].tolist() == pytest.approx([0.016, 0.02, 0.024])


def test_the_repetition_curve_is_what_those_runs_would_score(cli):
    study = Study(noise=3)
    study.write_images(Path("data/things-eeg2"))
    study.write_ubp(Path("data/things-eeg2"))
    both = "--data.subjects=[1,2]", "--trainer.max_epochs=5", "--model.learning_rate=0.02"
    curve = analysis.accuracy_by_repetitions(cli.fit(*both).path)["mrr"]
    runs = (cli.fit(*both, f"--data.test_repetitions={n}", name=f"{n}") for n in (1, 2, 4))
    assert curve.tolist() == pytest.approx([run.metrics["mrr"] for run in runs])


@pytest.mark.slow
def test_a_runs_page_is_whole_and_its_names_stay_text(cli):
    study = Study(noise=2, test_name="<script>=1+1$^$")
    study.write_images(Path("data/things-eeg2"))
    study.write_ubp(Path("data/things-eeg2"))
    run = cli.fit(*LEARN, *TRACKED, name="<b>")
    assert cli("report", run.path).splitlines()[-1] == f"Report: {run.path / 'report.html'}"
    page = Page(run.path)
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert not page.tags & {"script", "b"} and "_<script>=1+1$^$" in page.text
    assert not any(word in page.text for word in ("Published", "are simulated", "url("))
    stimuli = {"successes", "failures", "t_extremes", "view_1", "view_2"}
    others = {"accuracy", "top_k", "training", "scores", "root_distances", "t", "poincare_disk"}
    others |= {"repetitions", "masked_windows", "masked_channels", "similarity", "ways"}
    assert page.figures == stimuli | others and page.text.count("Left out") == 2
    assert "no longer than one window" in page.text and "have no categories" in page.text
    assert all(
        len(pd.read_csv(run.path / "report_figures" / f"{name}.csv")) for name in page.figures
    )
    opening = page.text[: page.text.index("Wilson")]
    assert all(word in opening for word in ("above chance", "single trials", "250 Hz", "Backbone"))
    low, high = wilson(round(8 * run.metrics["top1"]), 8)
    assert f"{100 * run.metrics['top1']:.1f} ({100 * low:.1f} to {100 * high:.1f})" in page.text

    def uploaded():
        return {path.name.rsplit("_", 2)[0] for path in run.path.glob("wandb/**/report/*.png")}

    assert uploaded() == others
    cli("report", run.path, "--wandb.images=true")
    assert uploaded() == stimuli | others
    assert len({logged.run.run_id for logged in read_back(run.path)}) == 1


def test_sections_that_do_not_apply_say_why(cli, study):
    def rename(stored, split):
        stored["ch_names"] = [f"E{number}" for number in range(len(CHANNELS))]

    study.write_ubp(Path("data/things-eeg2"), rename)
    features = f"--data.features={study.write_npz('features.npz')}"
    cli.fit("--config=euclidean.yaml", features, "--data.channels=null", "--trainer.logger=false")
    cli("report", "run")
    for reason in "image files are not", "not hyperbolic", "no positions", "no log", "interpolate":
        assert reason in Page("run").text
    shutil.rmtree("data")
    shutil.rmtree("run/report_figures")
    cli("report", "run")
    assert Page("run").figures == {"accuracy", "top_k", "scores", "ways"}
    assert "data cannot be read" in Page("run").text
    assert "Did you mean masking" in cli.error("report", "run", "--without", "masks")
    Path("run/report.html").write_text("mine")
    assert "not a report from brainalign" in cli.error("report", "run")
    assert "neither a run's folder" in cli.error("report", ".")


def test_a_studys_page_labels_simulated_data_on_every_figure(cli, monkeypatch):
    small = "--config=demo.yaml", "--data.train_concepts=8", "--data.test_concepts=6"
    grid = 'name: {"<i>$^$": {model.gate_input: brain}, _b: {}, broken: {model.encoder.dropout: 3}}'
    cli.error(*cli.study(*small, "--data.subjects=[1,2]", grid=grid))
    labels = []
    monkeypatch.setattr(Figure, "savefig", lambda own, *_, **__: labels.append(own.get_supxlabel()))
    assert "Report (simulated)" in cli("report", "study")
    page = Page("study")
    assert len(labels) >= 16 and set(labels) == {"Simulated data"}
    assert "i" not in page.tags and "<i>$^$" in page.text and "paired t-tests" in page.text
    assert "4 of 6 finished" in page.text and "show 2 of the 3 variants" in page.text
    assert "no finished run" in cli.error("report", "study", "--run=runs/9")


def test_the_first_format_of_study_gets_a_report(cli, study, things):
    study.write_npz("features.npz")
    shutil.copytree(Path(__file__).parents[1] / "data" / "study_format_1", "study")
    cli("report", "study")
    assert {"accuracy", "poincare_disk"} <= Page("study").figures


@pytest.mark.parametrize(
    ("change", "options", "figure"),
    [
        ({}, {}, "68.2"),
        ({"n_train": 9 * 15_710, "subjects": list(range(2, 11))}, {"val_fraction": 0.05}, "15.1"),
        ({"n_train": 8 * 16_540, "subjects": list(range(2, 10))}, {}, None),
        ({"n_train": 16_000}, {}, None),
        ({"gallery_size": 50}, {}, None),
        ({"caveats": ["The data are simulated."]}, {}, None),
        ({"name": "Recordings"}, {}, None),
        ({}, {"test_repetitions": 60}, None),
    ],
)
def test_published_figures_need_the_whole_benchmark(change, options, figure):
    metrics = {"n_train": 16_540, "gallery_size": 200, "n_queries": 200, "caveats": []}
    data = {"name": "ThingsEEG2", "subjects": [1], "test_subjects": [1]} | change
    config = {"data": {"init_args": {"val_fraction": 0, "test_repetitions": None} | options}}
    run = SimpleNamespace(
        metrics=metrics | {"transductive": False, "data": data} | change,
        folder=SimpleNamespace(config=lambda: config),
    )
    found = [dict(table.rows)["HyFI"] for table in published_tables([run])]
    assert found == [figure] * bool(figure)


def test_wilsons_interval():
    assert wilson(0, 10) == pytest.approx((0, 1.959964**2 / (10 + 1.959964**2)))


@pytest.mark.parametrize("other", ["time", "all"])
def test_no_analyses_and_some_are_refused_together(other):
    with pytest.raises(UserError, match="takes none, or names"):
        Choices(["none", other])
    assert not Choices(["none"]).wants("time", False)


def test_the_backbone_is_the_one_that_the_views_go_through(cli, things):
    view = "{class_path: Layers, init_args: {backbone: brainalign.testing.Pixels}}"
    words = "--config=ridge.yaml", "--data.backbone=TinyBackbone", f"--data.views={{image: {view}}}"
    cli("fit", *words, "--run_dir=run")
    assert facts_of(opened("run"))["Backbone"] == "Pixels; views image"
