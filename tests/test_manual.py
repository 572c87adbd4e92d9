"""The manual's code runs, its links lead somewhere, and its reference is current."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import stand_ins
from commands import configured, held_out_epochs
from fakes import CHANNELS, SPLITS

import brainalign
from brainalign.config.layers import ConfigLayers
from brainalign.registry import plugins

CHECKOUT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]}
TUTORIALS = "first_steps.md", "tutorial.md", "borrowing.md"


def blocks(page):
    return re.findall(r"(?s)```(\w+)\n(.*?)```", PAGES[page].read_text())


def test_the_reference_is_made_from_the_docstrings():
    made = runpy.run_path(str(CHECKOUT / "docs/make_reference.py"))["reference"]()
    assert made == PAGES["api.md"].read_text(), "run `make reference`"
    assert [name for name in dir(brainalign) if f"### {name}\n" not in made] == []


@pytest.mark.parametrize("page", [*PAGES.values(), CHECKOUT / "CHANGELOG.md"], ids=lambda p: p.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


@pytest.fixture
def places(cli, things, study, monkeypatch):
    """What the pages take for granted, on small data and with a stand-in for each backbone."""
    stand_ins.put_in(monkeypatch.setattr)
    monkeypatch.setattr("brainalign.registry._plugins", plugins())
    monkeypatch.setattr("brainalign.report.contents._details", lambda *_: [])
    monkeypatch.syspath_prepend(".")
    for root in "DIR", "my_study":
        study.write_epochs(Path(root), unit=1)
    study.write_images(Path("archives"), ("images", "images"))
    eeg = np.concatenate([study.eeg(1, split)[:, 0] for split in SPLITS]).astype(float)
    images = study.ids["train"] + study.ids["test"]
    np.savez("archives/person1.npz", eeg=eeg, images=images, channels=CHANNELS)
    Path("candidates").symlink_to(things / "test_images")
    Path("examples").symlink_to(CHECKOUT / "examples")
    held_out_epochs(study, unit=1).save("sub-01-epo.fif", verbose="error")
    for name in "runs/my-run", "RUN_DIR":
        lab = "--config=recordings.yaml", "--data.root=DIR", "--data.channels=posterior"
        cli("fit", "--config=hyfi.yaml", *lab, "--trainer.max_epochs=1", f"--run_dir={name}")
    Path("my_plugins.py").write_text(blocks("plugins.md")[0][1])
    # A study's workers need the stand-ins too.
    real = brainalign.study
    monkeypatch.setattr(
        "brainalign.api.study", lambda *layers, **k: real({"plugins": "stand_ins"}, *layers, **k)
    )
    yield {"epochs": held_out_epochs(study, unit=1).pick("eeg"), "images": "candidates"}
    sys.modules.pop("my_plugins", None)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page) and page not in TUTORIALS])
def test_a_pages_code(cli, places, page):
    """The published tables' studies are only planned, since they have hundreds of runs."""
    names = {"__name__": "__main__", **places}
    for kind, code in blocks(page):
        if kind == "python" and code != Path("my_plugins.py").read_text():
            if page == "new_methods.md":
                continue  # It has a test of its own, on real weights.
            exec(code, names)
            for test in [name for name in names if name.startswith("test_")]:
                names.pop(test)()
        elif kind == "yaml":
            Path("block.yaml").write_text(code)
            assert (
                ConfigLayers(["block.yaml"]).grid
                or configured("-c=hyfi.yaml", "-c=block.yaml").model
            )
        elif kind == "sh":
            for line in re.findall(r"(?m)^ *brainalign (.*)", code.replace("\\\n", "")):
                words = shlex.split(line.replace("$n", "2"), comments=True)
                planned = words[0] == "study" and "studies/table3" not in words
                assert cli(*words, *["--dry_run"] * planned)


@pytest.mark.weights
def test_the_first_steps(tmp_path):
    Path("steps.py").write_text("\n".join(code for _, code in blocks("first_steps.md")))
    shown = subprocess.check_output([sys.executable, "steps.py"], text=True)
    assert "paired t-tests" in shown and "TwoLayers" in shown
    for run in map(brainalign.open, tmp_path.glob("runs/*")):
        assert run.metrics["pairwise"] > 0.75


@pytest.mark.weights
def test_the_tutorial(tmp_path):
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    shells = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}
    _, summary, _, decoded, alone = (
        subprocess.check_output([*shells[kind], code], env=os.environ | {"PATH": path}, text=True)
        for kind, code in blocks("tutorial.md")
    )
    assert "low-pass 40 Hz" in summary and "Not read (another session)" in summary
    assert "sub-01 ses-03, a new session" in decoded and "simulated" in decoded
    # Guessing gives 25 %, and 60 % or more once in a thousand times.
    assert float(re.search(r"top-5 ([\d.]+)%", decoded)[1]) >= 60
    assert alone.count(".png") == 3


@pytest.mark.weights
def test_the_how_to_on_borrowing(cli):
    commands = "".join(code for _, code in blocks("borrowing.md")).replace("\\\n", "")
    shown = [cli(*shlex.split(line)[1:]) for line in commands.splitlines()]
    assert "How much recording it takes" in shown[-2]
    results = brainalign.open("studies/borrowing").results
    top1 = results.set_index(["start", "share"])["top1"]
    assert top1["earlier runs", 0.1] == brainalign.open("runs/new").metrics["top1"]
    assert top1["earlier runs", 0.1] > top1["scratch", 0.25]


@pytest.mark.weights
def test_adding_a_term_and_a_text_target():
    code = blocks("new_methods.md")[0][1]
    assert len(code.splitlines()) < 25
    Path("method.py").write_text(code)
    shown = subprocess.check_output([sys.executable, "method.py"], text=True)
    assert "paired t-tests" in shown and "HyFI with text" in shown
    runs = brainalign.open("studies/text").runs
    assert len(runs) == 6 and all(run.metrics["pairwise"] > 0.9 for run in runs)
    assert "term_Nearness_text" in next(runs[-1].path.rglob("metrics.csv")).read_text()
