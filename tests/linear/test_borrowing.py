"""An encoding model that borrows from the models of other recordings."""

import shutil
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
import torch
from commands import Run, assert_reproduces

import brainalign
from brainalign.errors import UserError
from brainalign.linear.evidence import kernel_shares
from brainalign.linear.grids import spatial_variants
from brainalign.training.checkpoint import KEY, read_checkpoint

NAMES = ["O1", "Oz", "O2", "Pz", "P3", "P4"]
WIDTH, N_SOURCES, N_TEST = 120, 4, 100
TUNING = np.random.default_rng(0).normal(size=(WIDTH, N_SOURCES)) / WIDTH**0.5


class Recording:
    """Channels that mix four sources, which follow many features alike in every recording.

    Args:
        pictures: Seeds the features. Recordings of one seed show the same pictures.
        brain: Seeds the mix of the sources.
        prefix: Of the file names, which by default differ as the pictures do.
    """

    def __init__(
        self, pictures=1, brain=1, n_train=400, channels=NAMES, rate=100, prefix=None, noise=1.0
    ):
        rng = np.random.default_rng([2, pictures, brain])
        self.features = np.random.default_rng([0, pictures]).normal(size=(N_TEST + n_train, WIDTH))
        prefix = prefix or f"set{pictures}"
        self.images = [f"{prefix}_{number:04d}.png" for number in range(len(self.features))]
        times = np.arange(round(0.16 * rate)) / rate
        courses = np.exp(-(((times - np.linspace(0.03, 0.13, N_SOURCES)[:, None]) / 0.02) ** 2))
        mix = np.random.default_rng([1, brain]).normal(size=(len(channels), N_SOURCES))
        signals = np.einsum("is,cs,st->ict", self.features @ TUNING, mix, courses)
        signals += noise * rng.normal(size=signals.shape)
        table = pd.DataFrame(
            {"image": self.images, "split": ["test"] * N_TEST + ["train"] * n_train}
        )
        info = mne.create_info(list(channels), rate, "eeg")
        self.epochs = mne.EpochsArray(signals, info, metadata=table, verbose=False)

    def layers(self):
        file = f"features_{len(list(Path().glob('features_*')))}.npz"
        np.savez(file, images=self.images, original=self.features, other=self.features[:, ::-1])
        return "encoding.yaml", {"data.features": file, "data.views": {"image": "Original"}}

    def fit(self, *lenders, name=None, **options):
        borrowing = {"borrow_from": [str(getattr(one, "path", one)) for one in lenders] or None}
        return brainalign.fit(*self.layers(), borrowing, options, epochs=self.epochs, run_dir=name)


def mrr(run):
    return run.metrics["mrr"]


def stored(name):
    return {"class_path": "Stored", "init_args": {"name": name}}


def test_forty_images_do_what_more_than_twice_as_many_do_alone(cli):
    other = Recording(2, 2, channels=list("abcdefghi"), rate=150).fit()
    exported = Recording(3, 3).fit().export("model.pt")
    new = Recording(n_train=40)
    run = new.fit(other, exported, name="run")
    assert mrr(run) > mrr(Recording(n_train=100).fit()) > mrr(new.fit())
    assert "borrowed" in [caveat["code"] for caveat in run.metrics["caveat_codes"]]

    # It needs its lenders no longer.
    shutil.rmtree(other.path)
    exported.unlink()
    assert f"MRR {mrr(run):.3f}" in cli("evaluate", "run")
    assert "already finished" in cli("fit", "-c", "run/config.yaml", "--run_dir=run")
    np.savez("candidates.npz", images=new.images[:N_TEST], original=new.features[:N_TEST])
    table = brainalign.load(run.export("new.pt")).rank(
        new.epochs[:N_TEST], "candidates.npz", N_TEST, average_by="image"
    )
    assert_reproduces(table, run.scores)


def test_with_enough_images_it_is_no_worse_than_alone():
    new = Recording(n_train=4000)
    new.epochs.metadata["split"] = ["test"] * 3000 + ["train"] * 1100
    borrowing = new.fit(Recording(2, 2, n_train=200).fit())
    assert mrr(borrowing) > 0.97 * mrr(new.fit())


def test_five_images_start_where_the_lender_of_the_same_channels_is():
    lender, new = Recording(2, 1).fit(), Recording(n_train=5, noise=2.0)
    many = Recording(n_train=400, noise=2.0)
    reordered = Recording(n_train=5, noise=2.0)
    reordered.epochs.reorder_channels(NAMES[::-1])
    borrowing = mrr(new.fit(lender))
    assert borrowing > 0.75 * mrr(many.fit()) > 2 * mrr(new.fit())
    assert mrr(reordered.fit(lender)) == pytest.approx(borrowing, abs=0.01)


def test_a_model_of_shuffled_labels_changes_nothing():
    shuffled, new = Recording(2, 2), Recording(n_train=100)
    np.random.default_rng(0).shuffle(shuffled.epochs._data)
    assert Run(new.fit(shuffled.fit()).path, "").same_weights(Run(new.fit().path, ""))


def test_a_model_of_other_features_costs_little():
    unrelated, new = Recording(2, 2), Recording(n_train=200)
    unrelated.features = unrelated.features[:, ::-1]
    assert mrr(new.fit(unrelated.fit())) > mrr(new.fit()) - 0.03


def test_replacing_the_test_set_changes_no_fitted_value():
    lender, runs = Recording(2, 2).fit(), []
    for seed in 0, 1:
        new, other = Recording(n_train=60), np.random.default_rng(seed)
        new.epochs._data[:N_TEST] = other.normal(size=new.epochs._data[:N_TEST].shape)
        new.features[:N_TEST] = other.normal(size=(N_TEST, WIDTH))
        runs.append(Run(new.fit(lender).path, ""))
    assert runs[0].same_weights(runs[1])


@pytest.mark.parametrize("rounding", [0, 0.02])
def test_probabilities_hold_though_the_lender_saw_the_same_training_images(rounding):
    lender, new = Recording(1, 2, n_train=150, noise=0.3).fit(), Recording(n_train=150, noise=0.3)
    new.features += rounding * np.random.default_rng(0).normal(size=new.features.shape)
    np.savez("candidates.npz", images=new.images[:N_TEST], original=new.features[:N_TEST])
    table = new.fit(lender).decoder().rank(new.epochs[:N_TEST], "candidates.npz", 1)
    assert table["probability"].mean() == pytest.approx(table.attrs["accuracy"]["top1"], abs=0.1)


def test_there_are_no_probabilities_if_only_a_lenders_lender_saw_the_training_images():
    first, new = Recording(1, 2).fit(), Recording()
    np.savez("candidates.npz", images=new.images[:N_TEST], original=new.features[:N_TEST])
    for pictures, has_them in (2, False), (1, True):
        run = new.fit(Recording(pictures, 3).fit(first))
        assert ("probability" in run.decoder().rank(new.epochs[:5], "candidates.npz")) == has_them


def test_a_lender_may_read_some_of_the_views_in_another_order():
    lender, new = Recording(2, 2).fit(), Recording(n_train=40)
    views = {"data.views": {"first": stored("other"), "image": "Original"}}
    wider = new.fit(lender, **views)
    assert mrr(wider) == pytest.approx(mrr(new.fit(lender)), abs=0.05)
    with pytest.raises(UserError, match="reads the view first, and this run has only image"):
        Recording(3, 3).fit(wider)
    with pytest.raises(UserError, match=r"other image features[\s\S]*data.views.image"):
        new.fit(lender, **{"data.views": {"image": stored("other")}})


def test_subjects_of_a_joint_run_borrow_from_each_other_and_all_lend():
    people = [Recording(1, brain, n_train=100, noise=2.0) for brain in (1, 2, 3, 4)]
    epochs = {number: one.epochs for number, one in enumerate(people, start=1)}
    joint = brainalign.fit(*people[0].layers(), {"data.protocol": "joint"}, epochs=epochs)
    assert mrr(joint) > np.mean([mrr(one.fit()) for one in people])
    new = Recording(2, 5, n_train=30)
    assert mrr(new.fit(joint)) > 1.5 * mrr(new.fit())


def test_what_cannot_lend_or_borrow_is_refused(cli):
    new = Recording(n_train=40)
    layers = new.layers()[1]
    ridge = brainalign.fit("ridge.yaml", layers, epochs=Recording(1, 2).epochs[:140])
    lender = Recording(2, 2).fit(name="lender")
    with pytest.raises(UserError, match="holds a LinearDecoder"):
        new.fit(ridge)
    with pytest.raises(UserError, match="is for the encoding model, and not LinearDecoder"):
        brainalign.fit("ridge.yaml", layers, {"borrow_from": "lender"}, epochs=new.epochs)
    with pytest.raises(UserError, match="by --borrow_from"):
        new.fit(init_from="lender")
    with pytest.raises(UserError, match="nowhere does not exist"):
        new.fit("nowhere")
    (lender.path / "metrics.json").unlink()
    with pytest.raises(UserError, match="finished"):
        new.fit(lender, name="never")
    assert not Path("never").exists()


def test_a_run_is_out_of_date_if_a_lender_has_changed_but_not_if_it_has_moved():
    new = Recording(n_train=40)
    Recording(2, 2).fit().export("model.pt")
    first = new.fit("model.pt", name="run")
    Path("model.pt").rename("moved.pt")
    assert new.fit("moved.pt", name="run").metrics == first.metrics
    Recording(2, 3).fit().export("moved.pt")
    with pytest.raises(UserError, match="to start or borrow from have changed"):
        new.fit("moved.pt", name="run")
    with pytest.raises(UserError, match="borrow_from"):
        new.fit(name="run")


def test_a_model_of_an_earlier_release_lends_its_weights_unless_it_saw_the_images():
    new = Recording(n_train=40)
    for name, pictures in {"apart.pt": 2, "same.pt": 1}.items():
        checkpoint = read_checkpoint(Recording(pictures, 2).fit().export(name))
        del checkpoint[KEY]["findings"]
        torch.save(checkpoint, name)
    assert mrr(new.fit("apart.pt")) > 1.5 * mrr(new.fit())
    with pytest.raises(UserError, match="Fit it again"):
        new.fit("same.pt")


def test_a_stored_export_of_format_6_lends():
    """It is `Recording(2, 2, n_train=200).fit()`."""
    lender = Path(__file__).parents[1] / "data/checkpoint_format_6/lender.ckpt"
    new = Recording(n_train=40)
    assert mrr(new.fit(lender)) > 2 * mrr(new.fit())


class TestLeaks:
    @staticmethod
    def trained_on_the_test_images(**options):
        lender = Recording(**options)
        lender.epochs.metadata["split"] = lender.epochs.metadata["split"].to_numpy()[::-1]
        return lender

    def test_a_lender_of_a_lender_that_was_trained_on_a_test_image_is_refused(self):
        first = self.trained_on_the_test_images(brain=2, prefix="renamed").fit()
        second = Recording(2, 3, n_train=100).fit(first)
        for lender in first, second:
            with pytest.raises(UserError, match=r"trained on these test images.*set1_0000"):
                Recording().fit(lender)

    def test_the_same_file_names_for_other_pictures_are_no_leak(self, cli):
        lender = self.trained_on_the_test_images(pictures=2, brain=2, prefix="set1").fit()
        new = Recording(n_train=100)
        run = new.fit(lender, name="run", **{"data.val_fraction": 0.2})
        assert run.metrics["zero_shot"] and f"MRR {mrr(run):.3f}" in cli("evaluate", "run")
        assert cli("validate", "-c", "run/config.yaml", "--run_dir=run")
        np.savez("candidates.npz", images=new.images, original=new.features)
        table = run.decoder().rank(new.epochs, "candidates.npz")
        assert table.attrs["accuracy"]["n_trained_on"] == 100

    def test_lenders_of_different_views_may_both_have_used_the_names(self, cli):
        views, lenders = {"image": "Original", "second": stored("other")}, []
        for number, role in enumerate(views, start=2):
            lender = self.trained_on_the_test_images(pictures=number, prefix="set1")
            lenders.append(lender.fit(**{"data.views": {role: views[role]}}))
        run = Recording(n_train=50).fit(*lenders, name="run", **{"data.views": views})
        assert f"MRR {mrr(run):.3f}" in cli("evaluate", "run")

    @pytest.mark.parametrize(("gain", "noise"), [(1, 1), (1.15, 0)])
    def test_the_same_file_names_for_altered_pictures_are_one(self, gain, noise):
        lender = self.trained_on_the_test_images(brain=2)
        added = noise * np.random.default_rng(0).normal(size=lender.features.shape)
        lender.features = gain * lender.features + added
        with pytest.raises(UserError, match=r"overlap: set1_0000[\s\S]*same file names are alike"):
            Recording().fit(lender.fit())

    def test_five_altered_pictures_among_others_of_the_same_names_are_one(self):
        lender, new = self.trained_on_the_test_images(pictures=2, prefix="set1"), Recording()
        lender.features[:5] = new.features[:5] + 0.3 * lender.features[:5]
        with pytest.raises(UserError, match="same file names are alike"):
            new.fit(lender.fit())

    def test_a_name_that_is_no_files_is_a_concept(self):
        lender, new = Recording(2, 2), Recording()
        for recording, row in (lender, -1), (new, 0):
            recording.images[row] = "dog"
            recording.epochs.metadata["image"] = recording.images
        with pytest.raises(UserError, match="concepts overlap: dog"):
            new.fit(lender.fit())

    def test_the_left_out_subject_is_known_under_another_label_and_window(self):
        left_out, other = Recording(), Recording(1, 2)
        layers, window = left_out.layers(), {"data.window": [0, 0.1]}
        lender = brainalign.fit(*layers, window, epochs={9: left_out.epochs})
        options = {"data.protocol": "loso", "borrow_from": str(lender.path)}
        with pytest.raises(UserError, match="sub-01, who is to be left out"):
            brainalign.fit(*layers, options, epochs={1: left_out.epochs, 2: other.epochs})

    def test_validation_concepts_that_a_lender_was_trained_on_are_a_caveat(self):
        held_out = {"data.val_fraction": 0.2}
        for options, is_noted in ({}, True), (held_out, False):
            run = Recording().fit(Recording(1, 2).fit(**options), **held_out)
            assert ("validation figures may be too high" in str(run)) == is_noted

    def test_a_named_concept_is_one_whatever_its_pictures(self):
        lender, new = Recording(2, 2), Recording()
        lender.epochs.metadata["concept"] = [*lender.images[:-1], "dog"]
        new.epochs.metadata["concept"] = ["Dog", *new.images[1:]]
        with pytest.raises(UserError, match="concepts overlap: dog"):
            new.fit(lender.fit())


class TestCurves:
    @staticmethod
    def curves(study):
        means = study.results.groupby(["start", "share"])["mrr"].mean()
        return {start: means[start].to_dict() for start in means.index.levels[0]}

    def test_from_other_subjects(self):
        people = [Recording(1, 1, noise=noise) for noise in (1.0, 1.1)]
        epochs = {number: one.epochs for number, one in enumerate(people, start=1)}
        options = {"protocol": "loso", "fine_tune": [0.05, 1], "study_dir": "study"}
        study = brainalign.study(*people[0].layers(), epochs=epochs, **options)
        borrowing, alone = map(self.curves(study).get, ("other subjects", "scratch"))
        assert min(borrowing.values()) > borrowing[0] - 0.05 and borrowing[0.05] > 2 * alone[0.05]
        assert not study.results["caveats"].any()
        again = brainalign.study(*people[0].layers(), epochs=epochs, **options)
        assert again.results.equals(study.results)

    def test_from_other_sessions(self):
        days = [Recording(1, 1), Recording(1, 2)]
        for number, day in enumerate(days, start=1):
            day.epochs.metadata["session"] = number
        epochs = mne.concatenate_epochs([day.epochs for day in days], verbose=False)
        later = {"data.test_sessions": [2]}
        study = brainalign.study(*days[0].layers(), later, epochs=epochs, fine_tune=[0.1])
        borrowing, alone = map(self.curves(study).get, ("other sessions", "scratch"))
        assert borrowing[0.1] > 1.5 * alone[0.1] > borrowing[0]
        by_itself = days[1].fit(**{"data.train_fraction": 0.1})
        both = brainalign.fit(*days[0].layers(), epochs=epochs)
        another_day = brainalign.fit(
            *days[0].layers(), later, {"borrow_from": str(both.path)}, epochs=epochs
        )
        assert "trials of ses-02, which is not unseen" in str(another_day)
        assert alone[0.1] == pytest.approx(mrr(by_itself), abs=1e-3)

    def test_from_earlier_runs_with_several_draws(self):
        new, lender = Recording(), Recording(2, 2).fit()
        given = {"borrow_from": str(lender.path), "data.seconds_per_trial": 1.5}
        draws = {"grid": {"data.split_seed": [0, 1]}}
        study = brainalign.study(*new.layers(), given, draws, epochs=new.epochs, fine_tune=[0.1, 1])
        assert study.results["minutes"].tolist() == [1, 10] * 4
        first = study.results.iloc[0]
        assert first["start"] == "earlier runs"
        assert first["mrr"] == pytest.approx(
            mrr(new.fit(lender, **{"data.train_fraction": 0.1})), abs=1e-3
        )
        assert "How much recording it takes" in str(study)
        assert "What does it take to reach" in study.report().read_text()

    def test_a_lender_of_the_new_recording_itself_and_too_small_a_share_are_refused(self):
        new = Recording()
        own = {"borrow_from": str(new.fit(**{"data.window": [0, 0.1]}).path)}
        other = {"borrow_from": str(Recording(2, 2).fit().path)}
        for lender, share, message in (
            (own, 0.5, "new recording itself"),
            (other, 0.005, "leaves 2"),
        ):
            with pytest.raises(UserError, match=message):
                brainalign.study(*new.layers(), lender, epochs=new.epochs, fine_tune=[share])
        assert not list(Path().glob("studies/*/runs"))

    def test_a_curve_needs_something_to_start_from(self):
        new = Recording()
        with pytest.raises(UserError, match="needs something to start from"):
            brainalign.study(*new.layers(), epochs=new.epochs, fine_tune=[0.1])


def test_the_evidence_finds_each_kernels_share():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(3, 200, 20, generator=generator) / 20**0.5
    signals = inputs @ torch.randn(3, 20, 50, generator=generator)
    targets = 0.75**0.5 * signals[0] + 0.5 * signals[1] + torch.randn(200, 50, generator=generator)
    assert kernel_shares(inputs @ inputs.mT, targets) == pytest.approx([0.75, 0.25, 0], abs=0.04)


def test_weights_on_spatial_variants_fold_back_onto_the_features():
    features, weights = torch.randn(7, 2 * 9 + 5), torch.randn(2 * 9 + 5, 3)
    projections = spatial_variants(weights, [18, 5], [9, 1])
    assert len(projections) == 6
    for projection in projections:
        inputs = projection(features)
        on_inputs = torch.randn(inputs.shape[1], 4)
        folded = features @ projection.on_features(on_inputs)
        torch.testing.assert_close(folded, inputs @ on_inputs, atol=1e-4, rtol=1e-4)
