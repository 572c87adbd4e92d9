"""A response that is planted at one time, channel and category is found there and nowhere else."""

from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest

import brainalign
from brainalign import analysis
from brainalign.errors import UserError

CHANNELS, KINDS = ["Fz", "Cz", "Pz", "O1", "Oz", "O2"], ["animal", "food", "tool"]
VIEWS = {name: {"class_path": "Stored", "init_args": {"name": name}} for name in ("signal", "idle")}


def planted(gain=1.5, seed=1, repetitions=4):
    """Oz follows the features of animals from 120 to 200 ms. The images' folders are concepts."""
    rng = np.random.default_rng(seed)
    images = np.array([f"thing_{n:03d}/{n}.png" for n in range(420)])
    features = {name: rng.normal(size=(420, 8)) for name in VIEWS}
    np.savez("ready.npz", images=images, **features)
    shown = np.arange(420).repeat(repetitions)
    signals = rng.normal(size=(len(shown), 6, 40))
    signals[:, 4, 20:28] += gain * (shown % 3 == 0)[:, None] * features["signal"][shown]
    table = {"image": images[shown], "kind": np.take(KINDS, shown % 3)}
    table = pd.DataFrame(table | {"split": np.where(shown < 300, "train", "test")})
    info = mne.create_info(CHANNELS, 100, "eeg")
    epochs = mne.EpochsArray(signals, info, tmin=-0.08, metadata=table, verbose=False)
    options = {"data.features": "ready.npz", "data.columns": {"category": "kind"}}
    return brainalign.fit("encoding.yaml", options, {"data.views": VIEWS}, epochs=epochs)


@pytest.fixture
def run():
    return analysis.opened(planted())


def test_it_is_found_there_and_nowhere_else(run):
    assert run.metrics["p_value"] < 0.001
    for table, column in (
        (analysis.accuracy_over_time(run), "significant"),
        (analysis.masked_windows(run), "matters"),
    ):
        assert table["start"][table[column]].tolist() == pytest.approx([0.12, 0.16])
    assert not analysis.accuracy_over_time(run, view="idle")["significant"].any()
    channels = analysis.masked_channels(run)
    assert channels["channel"][channels["matters"]].tolist() == ["Oz"]
    assert (channels["low"] <= channels["loss"]).all() and channels["low"][4] > 0
    by_kind = analysis.accuracy_by_category(run).set_index("category")
    assert by_kind.index[by_kind["significant"]].tolist() == ["animal"]
    assert (by_kind["low"] > 0.5).tolist() == [True, False, False]
    assert by_kind["top1"].mean() == pytest.approx(run.metrics["top1"])
    alike = analysis.representational_similarity(run).set_index("view")
    assert (alike["p_value"] < 0.05).tolist() == [True, False]
    assert (alike["correlation"] < alike["ceiling"]).all()


def test_on_noise_nothing_is_named():
    run = planted(gain=0, repetitions=1)
    page = run.report(analyses=["masking", "time", "similarity", "repetitions"]).read_text()
    assert "cannot be told from chance" in page and "No cluster is significant" in page
    assert "matter most" not in page and "only one response" in page and "no noise ceiling" in page


def test_categories_from_a_table(run):
    Path("kinds.csv").write_text("Concept;Category\nThing 300;Pets\nthing_301;pets\nthing_302;\n")
    found = analysis.accuracy_by_category(run, "kinds.csv").set_index("category")["images"]
    assert found.to_dict() == {"(no category)": 118, "pets": 2}
    assert len(analysis.accuracy_by_category(run, {"300.png": "a", "thing_301/301.png": "b"})) == 3
    for wrong, message in ({"dog": "a"}, "none of the test"), ({"A": "a", "a": "b"}, "more than"):
        with pytest.raises(UserError, match=message):
            analysis.accuracy_by_category(run, wrong)


def test_distractors_lengthen_the_gallery_without_copies_of_it(run):
    found = analysis.accuracy_with_distractors(run, "ready.npz")
    assert found["distractors"].tolist() == [0, 300] and found["ways"].tolist() == [120, 420]
    decoder = brainalign.load(run.folder.path)
    gallery = decoder.gallery("ready.npz")
    scores = run.model.score(run.probe.points, next(gallery.pieces())).numpy()
    ranks = (scores >= scores[np.arange(120), 300 + np.arange(120), None]).sum(1)
    assert found["mrr"].tolist() == pytest.approx([run.metrics["mrr"], (1 / ranks).mean()])


def test_all_the_queries_together_are_the_transductive_result(cli, things):
    run = cli.fit("--config=calibrated.yaml")
    found = analysis.accuracy_by_queries("run")
    assert found["queries"].tolist() == [5, 8]
    assert found["top1_transductive"].iloc[-1] == pytest.approx(run.metrics["top1"])
    assert analysis.accuracy_by_ways("run")["top1"].iloc[-1] == pytest.approx(run.metrics["top1"])
    assert "transductive" in analysis.accuracy_by_ways("run").attrs["caveats"][0]


def test_more_training_data_help(run):
    found = analysis.accuracy_by_training_size(run, [0.1, 0.5])
    assert found["rows"].tolist() == [30, 150, 300]
    assert found["mrr"].is_monotonic_increasing and found["mrr"].iloc[-1] == run.metrics["mrr"]
    smaller, larger = (
        set(brainalign.load_model(path).record["trained_concepts"])
        for path in sorted(run.folder.path.glob("training_sizes/*/checkpoints/last.ckpt"))
    )
    assert smaller < larger
