"""Each file of a run, a study and the caches, damaged in turn."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import INTERRUPTIBLE, held_out_epochs, interrupted

from brainalign._utils.pickles import read_pickled_dict, read_tensors
from brainalign.cli.main import main
from brainalign.errors import DAMAGED, UserError
from brainalign.vision.images import read_image

pytestmark = pytest.mark.slow

BY_VALIDATION = "--data.val_fraction=0.3", "--select_by=val_loss", "--model.learning_rate=0.02"


def zeroed(content, rng):
    size = max(1, len(content) // 8)
    start = rng.integers(len(content) - size + 1)
    return content[:start] + bytes(size) + content[start + size :]


DAMAGE = {
    "deleted": None,
    "cut short": lambda content, rng: content[: rng.integers(len(content))],
    "zeroed": zeroed,
    "emptied": lambda content, rng: b"",
}


@pytest.fixture(params=DAMAGE)
def damage(request, capsys, monkeypatch):
    """Damages each file under a folder, and runs each command on a fresh copy of that state."""
    monkeypatch.setattr("brainalign.report.writing.Page._save", lambda *_: "")
    monkeypatch.setattr("brainalign.report.contents.Choices.wants", lambda *_: False)
    rng, harm = np.random.default_rng(0), DAMAGE[request.param]

    def outcome(words, result):
        status = main(list(map(str, words)))
        captured = capsys.readouterr()
        return (result(captured.out), "") if status == 0 else (None, captured.err)

    def check(folder, commands, files=None):
        shutil.copytree(folder, "intact")

        def restore():
            shutil.rmtree(folder)
            shutil.copytree("intact", folder)

        expected = []
        for words, result in commands:
            expected.append(outcome(words, result)[0])
            restore()
        assert all(expected)
        files = files or [path for path in sorted(Path(folder).rglob("*")) if path.is_file()]
        files = [path for path in files if path.stat().st_size]
        for path in files:
            content = harm and harm(path.read_bytes(), rng)
            for (words, result), right in zip(commands, expected, strict=True):
                path.write_bytes(content) if harm else path.unlink()
                found, message = outcome(words, result)
                named = path.name in (message or str(found))
                assert found == right or named, (path, words[0], found, message)
                restore()
        return {path.name for path in files}

    return check


def figures(said):
    return [line for line in said.splitlines() if "top-1" in line.lower() or " / " in line]


def page(folder):
    def tables(_):
        text = Path(folder, "report.html").read_text()
        return [line for line in text.splitlines() if "<td " in line or "Left out" in line]

    return tables


def test_a_finished_run(cli, things, study, damage):
    cli.fit(*BY_VALIDATION)
    held_out_epochs(study, unit=1).save("sub-01-epo.fif", verbose="error")
    decode = "decode", "run", "--epochs=sub-01-epo.fif", f"--images={things}", "--output=out.csv"
    commands = [
        (("fit", *cli.SMALL, *BY_VALIDATION, "--run_dir=run"), figures),
        (("evaluate", "run"), figures),
        (("test", "--config=run/config.yaml", "--run_dir=run"), figures),
        (decode, lambda _: Path("out.csv").read_text()),
        (
            ("report", "run"),
            lambda said: [line for line in page("run")(said) if "no log" not in line],
        ),
    ]
    assert damage("run", commands) == {
        *("run.json", "config.yaml", "metrics.json", "scores.npz", "last.ckpt", "best.ckpt"),
        *("validation.npz", "metrics.csv", "hparams.yaml"),
    }


def test_an_unfinished_run(cli, things, damage, monkeypatch):
    interrupted(cli, monkeypatch, *BY_VALIDATION)
    resume = "fit", *cli.SMALL, *INTERRUPTIBLE, *BY_VALIDATION, "--run_dir=run"
    assert {"last.ckpt", "best.ckpt"} <= damage("run", [(resume, figures)])


def test_a_study(cli, things, damage):
    cli(*cli.study())
    files = [path for path in sorted(Path("study").rglob("*.*")) if "sub-02" not in path.parts]

    def tables(_):
        return [Path("study", name).read_text() for name in ("results.csv", "summary.md")]

    def whole_page(said):
        # A run without its result is shown as a hole.
        return [
            line.replace("missing", "metrics.json")
            for line in page("study")(said)
            if "no log" not in line
        ]

    assert damage("study", [(cli.study(), tables), (("report", "study"), whole_page)], files) >= {
        *("study.json", "results.csv", "summary.md", "summary.tex", "comparisons.csv", "log.txt"),
        *("run.json", "config.yaml", "metrics.json", "scores.npz", "last.ckpt"),
    }


def test_each_cache(cli, damage, monkeypatch, tmp_path):
    monkeypatch.setattr("brainalign.decoding.candidates.IMAGES_AT_ONCE", 3)
    small = "--data.train_concepts=3", "--data.test_concepts=2", "--data.n_subjects=1"
    cli.fit("--config=demo.yaml", *small)
    (simulation,) = (path for path in Path("cache/simulations").iterdir() if path.is_dir())
    shutil.copytree(simulation, "lab")
    decode = "decode", "run", "--epochs=lab/sub-01-epo.fif", "--images=lab", "--output=out.csv"
    cli(*decode)

    def scores(_):
        return np.load("run/predictions.npz")["scores"].tolist()

    commands = [
        (("predict", "--config=run/config.yaml", "--run_dir=run"), scores),
        (decode, lambda _: Path("out.csv").read_text()),
    ]
    # Copies of the simulation would count as changed files, and be converted again each time.
    for name in "simulations", "responses", "features", "galleries":
        for stale in sorted(
            Path("cache/responses").glob("*/*/index.json"), key=lambda path: path.stat().st_mtime_ns
        )[:-1]:
            shutil.rmtree(stale.parent)
        assert damage(Path("cache", name), commands)
        shutil.rmtree("intact")
        cli(*commands[0][0])


def test_zeros_anywhere_in_a_checkpoint(cli, things):
    content, rng = cli.fit().last.read_bytes(), np.random.default_rng(0)
    expected, refused = torch.load("run/checkpoints/last.ckpt"), 0
    for start in rng.integers(len(content) - 16, size=150):
        Path("hurt.ckpt").write_bytes(content[:start] + bytes(16) + content[start + 16 :])
        try:
            found = read_tensors(Path("hurt.ckpt"), "a checkpoint")
        except UserError as error:
            refused += "hurt.ckpt" in str(error)
        else:
            for part in "state_dict", "optimizer_states":
                torch.testing.assert_close(found[part], expected[part], rtol=0, atol=0)
    assert refused > 75


@pytest.mark.parametrize("content", ["{}", "[]", "null", '{"format_version": 1}'])
@pytest.mark.parametrize("name", ["metrics.json", "run.json", "config.yaml"])
def test_a_file_that_parses_and_says_nothing(cli, things, name, content):
    cli.fit()
    Path("run", name).write_text(content)
    assert name in cli.fit_error() and name in cli.error("report", "run")


@pytest.mark.parametrize("form", ["lists", "merges", "a cycle", "depth"])
def test_anchors_cannot_eat_the_memory(cli, things, form):
    steps = {"lists": "[{0}" + ", {0}" * 9 + "]", "merges": "{{<<: [{0}" + ", {0}" * 9 + "]}}"}
    lines = ["a0: &a0 {x: 1}"]
    lines += [f"a{n}: &a{n} " + steps.get(form, "1").format(f"*a{n - 1}") for n in range(1, 12)]
    lines += {"a cycle": ["b: &b [*b]"], "depth": ["b: " + "[" * 2000 + "]" * 2000]}.get(form, [])
    assert "100,000 values" in cli.error(*cli.study(grid="\n  ".join(lines)))
    Path("plain.yaml").write_text("\n".join(lines))
    assert "100,000 values" in cli.fit_error("--config=plain.yaml")


def test_only_damaged_files_are_called_damaged(things):
    def refusal(read, content):
        Path("file").write_bytes(content)
        with pytest.raises(UserError) as error:
            read(Path("file"))
        return str(error.value)

    torch.save({"weight": torch.ones(999)}, "weights.pt")
    readers = {
        Path("weights.pt"): lambda path: read_tensors(path, "weights"),
        next(things.rglob("train.pt")): lambda path: read_pickled_dict(path, ()),
        next(things.rglob("*.png")): lambda path: read_image(path, [8]),
    }
    for path, read in readers.items():
        whole = path.read_bytes()
        for content in whole[: len(whole) * 2 // 3], b"", bytes(len(whole)):
            assert DAMAGED in refusal(read, content)
        for content in b"<!doctype html><p>Sign in</p>", b"version https://git-lfs.github.com\n":
            assert DAMAGED not in refusal(read, content)
