"""A plug-in that replaces another starts from its own defaults."""

from pathlib import Path

import pytest
from commands import configured

from brainalign.augmentations import FoveaBlur, GaussianBlur
from brainalign.registry import to_recipe

DROPOUT = "model: {encoder: {class_path: EEGProject, init_args: {dropout: 0.01}}}"


def test_views_are_replaced_whole():
    views = "--data.views={light: FoveaBlur, medium: FoveaBlur, heavy: GaussianBlur}"
    made = configured("--config=ubp.yaml", views).data.views
    expected = {"light": FoveaBlur(), "medium": FoveaBlur(), "heavy": GaussianBlur()}
    assert to_recipe(made) == to_recipe(expected)


def test_one_view_is_replaced_and_the_others_stay():
    made = configured("--config=ubp.yaml", "--data.views.heavy=GaussianBlur").data.views
    assert to_recipe(made["heavy"]) == to_recipe(GaussianBlur())
    assert made["light"].name == "fovea_blur_45"


@pytest.mark.parametrize(
    ("words", "is_kept"),
    [
        (["--config=mine.yaml", "--model.encoder=TSConv"], False),
        (["--config=mine.yaml", "--config=other.yaml"], False),
        (
            [
                "--model.encoder={class_path: EEGProject, init_args: {dropout: 0.01}}",
                "-c=other.yaml",
            ],
            False,
        ),
        (["--model.encoder=ATM", "--model.encoder.dropout=0.01", "-c=other.yaml"], False),
        (["--config=option.yaml", "--model.encoder=TSConv"], True),
        (["--config=mine.yaml", "--model.encoder=EEGProject"], True),
        (["--model.encoder.dropout=0.01", "--model.encoder=TSConv"], True),
    ],
)
def test_an_encoders_options(words, is_kept):
    Path("mine.yaml").write_text(DROPOUT)
    Path("option.yaml").write_text("model: {init_args: {encoder: {init_args: {dropout: 0.01}}}}")
    Path("other.yaml").write_text("model: {init_args: {encoder: TSConv}}")
    encoder = configured("--config=hyfi.yaml", *words).as_plain["model"]["init_args"]["encoder"]
    assert (encoder["init_args"]["dropout"] == 0.01) == is_kept


def test_lists_are_replaced_whole():
    first = "--model.terms=[{class_path: MSE, init_args: {weight: 7}}]"
    later = configured("--config=hyfi.yaml", first, "--model.terms=[Prototypes]").as_plain
    assert later == configured("--config=hyfi.yaml", "--model.terms=[Prototypes]").as_plain


def test_only_a_scheduler_is_taken_for_one():
    words = "--model.scheduler=ReduceLROnPlateau", "--run_dir=ReduceLROnPlateau"
    config = configured("--config=hyfi.yaml", *words).config
    assert config.run_dir == "ReduceLROnPlateau"
    assert config.model.init_args.scheduler.class_path.startswith("torch.optim")
