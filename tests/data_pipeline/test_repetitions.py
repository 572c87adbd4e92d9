import numpy as np
import pytest
import torch
from fakes import Study, everything, options

from brainalign.data import ThingsEEG2
from brainalign.data.preprocessing.averaging import Averager
from brainalign.data.summary import summarise


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("size", [None, 1, 3])
def test_averaging_agrees_with_the_plain_way(seed, size):
    rng = np.random.default_rng(seed)
    images, trials = rng.choice(list("abcdefgh"), 40), torch.randn(40, 2, 3)
    averager = Averager(size, 2, 3)
    for file in np.split(np.arange(40), np.sort(rng.integers(40, size=3))):
        averager.add(averager.assign(images[file].tolist()), trials[file])
    groups = [
        (image, group)
        for image in sorted(set(images))
        for group in trials[images == image].split(size or 40)
        if size in (None, len(group))
    ]
    signals, ids, row_of_trial = averager.finish()
    n_trials = (row_of_trial >= 0).sum()
    assert (ids, n_trials) == ([i for i, _ in groups], sum(len(group) for _, group in groups))
    assert signals == pytest.approx(np.array([group.mean(0) for _, group in groups]), abs=1e-6)


def test_left_over_repetitions_are_dropped_and_reported(things, study):
    data = ThingsEEG2(**options(test_repetitions=3))
    expected = study.eeg(1, "test")[:, :3].astype(np.float32).mean(1)
    assert everything(data.test_dataloader())[0] == pytest.approx(expected, abs=1e-6)
    assert "dropped 8 left over from averaging" in summarise(data)


def test_accuracy_against_repetitions_from_one_checkpoint(cli, tmp_path):
    study = Study(n_train=100, n_test=100, subjects=[1], noise=6)
    study.write_ubp(tmp_path / "data" / "things-eeg2")
    features = f"--data.features={study.write_npz(tmp_path / 'f.npz')}"
    run = cli.fit(
        features,
        "--data.train_repetitions=1",
        "--model.learning_rate=0.01",
        "--trainer.max_epochs=5",
    )
    assert run.metrics["n_train"] == 600
    accuracies = []
    for size in (1, 2, 4):
        shown = cli(
            "test", "--config=run/config.yaml", "--run_dir=run", f"--data.test_repetitions={size}"
        )
        assert f"{400 // size} queries, 100-way" in shown
        accuracies.append(float(shown.split()[-1].rstrip("%")))
    assert 55 < accuracies[0] < accuracies[1] < accuracies[2]


def test_more_repetitions_than_there_are(cli, things):
    assert "--data.test_repetitions needs 5" in cli.fit_error("--data.test_repetitions=5")
