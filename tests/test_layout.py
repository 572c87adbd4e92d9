"""The shape of the code. `lint-imports` checks the order of the packages."""

import inspect
import re
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest
from lightning import LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy

CHECKOUT = Path(__file__).parents[1]


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("brainalign", cache_dir=None)
    # The package's own names are resolved when they are first used.
    modules = graph.modules - {"brainalign"}
    imports = {name: graph.find_modules_directly_imported_by(name) & modules for name in modules}
    assert set(TopologicalSorter(imports).static_order()) == modules


def test_test_modules_do_not_import_each_other():
    pattern = re.compile(r"^\s*(from|import) (test_\w+|conftest)\b", re.MULTILINE)
    assert [
        path for path in CHECKOUT.glob("tests/**/*.py") if pattern.search(path.read_text())
    ] == []


@pytest.mark.parametrize("choice", [False, True])
def test_the_private_names_of_lightning_that_we_read(choice):
    assert Trainer(detect_anomaly=choice, logger=False)._detect_anomaly is choice
    method = "spawn" if choice else "popen"
    assert DDPStrategy(start_method=method)._start_method == method
    assert {"_current_fx_name", "_trainer"} <= vars(LightningModule()).keys()


def test_the_private_name_of_open_clip_that_we_call():
    from open_clip.model import _build_text_tower, _build_vision_tower

    names = list(inspect.signature(_build_vision_tower).parameters)
    assert names[:3] == ["embed_dim", "vision_cfg", "quick_gelu"]
    assert list(inspect.signature(_build_text_tower).parameters)[:3:2] == [
        "embed_dim",
        "quick_gelu",
    ]
