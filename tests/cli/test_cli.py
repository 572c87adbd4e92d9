import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import PLUGIN, configured

import brainalign
from brainalign._utils.progress import progress_bar
from brainalign.config.files import presets
from brainalign.registry import from_recipe, plugins, to_recipe


def parsed(*arguments):
    return configured("--config", "hyfi.yaml", *arguments)


def test_help_needs_no_torch():
    code = "import sys, brainalign.cli.main as m; m.main(['-h']); assert 'torch' not in sys.modules"
    shown = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True)
    assert all(name in shown.stdout for name in ("fit", "validate", "predict", "evaluate", "list"))


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["--config=hyfi.yaml", "--print_config"], ["--data.help", "Recordings"]],
)
def test_a_commands_own_help(cli, capsys, arguments):
    with pytest.raises(SystemExit) as stop:
        cli("fit", *arguments)
    assert stop.value.code == 0 and ("batch" in capsys.readouterr().out)


def test_list_and_the_manual_have_every_preset_and_plug_in(cli):
    shown = cli("list")
    manual = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    ours = [name for name, cls in plugins().items() if cls.__module__.startswith("brainalign.")]
    assert [
        name for name in (*presets(), *ours) if name not in shown or f"`{name}`" not in manual
    ] == []


def test_the_papers_variants():
    cli = parsed("--config=as_in_paper.yaml")
    cli.model.build(
        brainalign.DataSpec(("a",), (0.0, 1.0), 1.0, (1,), {"semantic": 4, "perceptual": 4})
    )
    assert not [name for name in cli.model.state_dict() if "bias" in name and "encoder" not in name]
    assert cli.model.geometry.loss_curvature is None and not cli.model.normalize_semantic
    assert not cli.model.loss.positive_in_denominator and cli.data.views["semantic"].peak == 1


def test_layers_and_the_command_line(tmp_path):
    (tmp_path / "mine.yaml").write_text("data:\n  batch_size: 7\nmodel:\n  learning_rate: 1e-3\n")
    cli = parsed(
        "-c", "mine.yaml", "--model.geometry.loss_curvature", "null", "--model.geometry.curvature=2"
    )
    assert (cli.data.batch_size, cli.model.optimization.learning_rate) == (7, 1e-3)
    assert to_recipe(cli.model.geometry)["options"] == {
        "curvature": 2,
        "learn_curvature": True,
        "loss_curvature": None,
    }
    assert parsed("--config=mine.yaml", "--data.batch_size", "9").data.batch_size == 9


def test_a_file_saved_on_windows(tmp_path):
    (tmp_path / "mine.yaml").write_bytes("data:\r\n  root: données\r\n".encode("utf-8-sig"))
    assert parsed("--config=mine.yaml").data.root.name == "données"


def test_a_local_file_wins_over_the_preset(tmp_path):
    (tmp_path / "hyfi.yaml").write_text(presets()["hyfi.yaml"].read_text().replace("1024", "8"))
    assert parsed().data.batch_size == 8


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--config=hify.yaml", "neither a file nor a preset. Did you mean hyfi.yaml?"),
        (
            "--model.encoder=EEGProjct",
            "--model.encoder: there is no such plug-in as EEGProjct. Did you mean EEGProject?",
        ),
        ("--model.geometry=lorenz", "Did you mean Lorentz?"),
        ("--data.views.perceptual=Orignal", "Did you mean Original?"),
        ("--model=Interpolated", "Did you mean InterpolatedAlignment?"),
        ("--data.bach_size=3", "There is no option --data.bach_size. Did you mean batch_size?"),
        (
            "--model.encoder.dropot=0",
            "There is no option --model.encoder.dropot. Did you mean dropout?",
        ),
        ("--trainer.max_epoch=3", "Did you mean trainer.max_epochs?"),
        ("--data.batch_size=many", "--data.batch_size: Expected a int. Got value: many"),
        ("--data.subjects=1", "Write a list as '[1, 2]'"),
        ("--data.views.perceptual.kernel_size=30", "kernel_size must be odd"),
        ("--data.views={one: Original}", "needs a view named semantic"),
        (
            "--model.brain_projector={class_path: Linear, init_args: {width: 5}}",
            "5 wide and the image side 12",
        ),
        ("--model.encoder.dropout=3", "dropout"),
        ("--trainer={devices: 2, strategy: ddp_spawn}", "ddp.yaml"),
        ("--trainer.accelerator=abacus", "--trainer: "),
        ("--plugins=absent.py", "absent.py does not exist"),
        ("--plugins=absent", "No module named 'absent'"),
    ],
)
def test_mistakes_are_explained_before_a_folder_is_made(cli, things, option, message):
    assert message in cli.fit_error(option)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: [", "is not valid YAML"),
        ("- 1", "holds no options"),
        ("data:\n  batch_size: 4\ndata:\n  drop_last: true", "data is given again in line 3"),
        ("modle:\n  learning_rate: 1", "There is no option --modle"),
        ("model:\n  gate_bias:", "--model.gate_bias is blank"),
        ("model:\n  encoder:\n    dropout:", "--model.encoder.dropout is blank"),
        ("model:", "nothing stands under model"),
        ("trainer:\n  max_epoch: 1", "max_epoch"),
        ("model:\n  encoder: EEGProjct", "Did you mean EEGProject?"),
    ],
)
def test_mistakes_in_a_file(cli, text, message):
    Path("mine.yaml").write_text(text)
    assert message in cli.fit_error("--config=mine.yaml")


def test_no_method_or_command(cli):
    assert "--config hyfi.yaml" in cli.error("fit")
    assert "Did you mean fit?" in cli.error("fitt")


def test_prepare_only_fills_the_caches(cli, things, study, tmp_path):
    shown = cli("prepare", *cli.SMALL, f"--data.features={study.write_npz(things / 'f.npz')}")
    assert "36 rows, 36 images, 12 concepts from sub-01" in shown
    features = study.features("train")
    assert (
        f"fovea_blur_51: width 12, mean norm {np.linalg.norm(features, axis=1).mean():.3g}" in shown
    )
    assert f"matrix norm {np.linalg.norm(features):.4g}, std {features.std():.2g}" in shown
    assert {path.name for path in tmp_path.iterdir()} == {"cache", "data"}


@pytest.mark.slow
def test_an_encoder_from_a_file_trains_and_is_found_again(things, study, tmp_path):
    (tmp_path / "my_encoder.py").write_text(PLUGIN.format(name="MyEncoder"))

    def run(*arguments):
        command = [sys.executable, "-I", "-m", "brainalign", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    fit = run(
        *("fit", "--config=hyfi.yaml", "--plugins", "my_encoder.py", "--run_dir=run"),
        *("--model.encoder", "MyEncoder", "--model.encoder.width=9", "--trainer.max_epochs=1"),
        f"--data.features={study.write_npz(tmp_path / 'f.npz')}",
    )
    assert fit.returncode == 0, fit.stderr
    assert "Warning" not in fit.stderr
    again = run("evaluate", "run")
    assert again.returncode == 0 and again.stdout in fit.stdout
    with pytest.raises(brainalign.UserError, match="no plug-in named MyEncoder"):
        brainalign.load_model("run/checkpoints/last.ckpt")


def test_plug_in_mistakes(cli, things, tmp_path, monkeypatch):
    monkeypatch.setattr("brainalign.registry._plugins", plugins())
    (tmp_path / "twin.py").write_text(PLUGIN.format(name="EEGProject"))
    assert "EEGProject is already taken" in cli.error("list", "--plugins=twin.py")
    (tmp_path / "faulty.py").write_text("\n1 / 0")
    assert "faulty.py, line 2: ZeroDivisionError" in cli.error("list", "--plugins=faulty.py")
    (tmp_path / "bare.py").write_text(
        PLUGIN.format(name="Bare").replace("@brainalign.register", "")
    )
    assert "@brainalign.register" in cli.fit_error("--plugins=bare.py", "--model.encoder=Bare")


def test_a_recipe_has_defaults_and_survives_the_round_trip():
    from brainalign.augmentations import FoveaBlur

    recipe = to_recipe({"a": FoveaBlur(11, peak=1.0)})
    assert recipe == {
        "a": {"plugin": "FoveaBlur", "options": {"kernel_size": 11, "decay": 3.0, "peak": 1.0}}
    }
    assert to_recipe(from_recipe(recipe)) == recipe


@pytest.mark.slow
def test_accents_in_a_config_under_an_ascii_locale(launch, tmp_path, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "mine.yaml").write_bytes("# Für später\nmodel:\n  learning_rate: 2e-3\n".encode())
    process = launch("fit", "--config=hyfi.yaml", "--config=mine.yaml", "--print_config")
    assert "learning_rate: 0.002" in process.communicate()[0] and process.returncode == 0


def test_a_redirected_log_gets_few_progress_lines(capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    bar = progress_bar(total=1000)
    assert bar.mininterval >= 60
    bar.close()
    assert capsys.readouterr().err.count("\r") == 2
