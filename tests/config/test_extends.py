"""Files that start from others."""

from pathlib import Path

import pytest
from commands import configured

from brainalign import UserError
from brainalign.config.layers import ConfigLayers
from brainalign.studies.folder import StudyFolder
from brainalign.studies.plan import Plan


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def plain(*words):
    setup = configured(*words)
    return setup.plain(setup.config)


def test_it_is_as_if_the_bases_were_given_first():
    write(
        {
            "lab/base.yaml": "extends: [hyfi_loso.yaml, demo.yaml]\ndata:\n  batch_size: 7",
            "lab/mine.yaml": "model:\n  learning_rate: 1e-3\nextends: base.yaml",
            "base.yaml": "data:\n  batch_size: 9",
        }
    )
    typed = "--data.batch_size=7", "--model.learning_rate=0.001"
    assert plain("-c", "lab/mine.yaml") == plain("-c=hyfi_loso.yaml", "-c=demo.yaml", *typed)


def test_a_local_file_extends_the_preset_of_its_name_and_changes_no_other():
    before = plain("--config=hyfi_meg.yaml")
    write({"hyfi.yaml": "extends: hyfi.yaml\ndata:\n  drop_last: true"})
    assert configured("--config=hyfi.yaml").data.drop_last
    assert plain("--config=hyfi_meg.yaml") == before


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.yaml": "extends: b.yaml", "b.yaml": "extends: a.yaml"}, "without end"),
        ({"a.yaml": "extends: hify.yaml"}, "a.yaml: extends: .* Did you mean hyfi.yaml"),
        ({"a.yaml": "extends:\ndata: {batch_size: 2}"}, "nothing stands under extends"),
        (
            {"a.yaml": "extends: 0.yaml", "30.yaml": "select_by: last_epoch"}
            | {f"{n}.yaml": f"extends: [{n + 1}.yaml, {n + 1}.yaml]" for n in range(30)},
            "without end",
        ),
    ],
)
def test_mistakes(files, message):
    write(files)
    with pytest.raises(UserError, match=message):
        configured("--config=a.yaml")


def test_a_grids_method_replaces_a_whole_preset_and_keeps_the_users_options(things):
    write({"mine.yaml": "extends: hyfi_loso.yaml\ndata:\n  batch_size: 7"})
    layers = ConfigLayers(["mine.yaml", {"grid": {"config": ["ubp.yaml"]}}])
    config = Plan(StudyFolder("study"), layers, None, None).jobs[0].shared.setup.as_plain
    data = config["data"]["init_args"]
    assert config["model"]["class_path"] == "UncertaintyAlignment"
    assert (data["batch_size"], data["protocol"], data["val_fraction"]) == (7, "intra", 0)


def test_a_users_method_may_choose_its_protocol(cli, things):
    write({"mine.yaml": "extends: hyfi.yaml\ndata:\n  protocol: loso"})
    cli("fit", "--config=mine.yaml", *cli.SMALL[1:], "--run_dir=run")
    assert "protocol: loso" in Path("run/config.yaml").read_text()
