"""The DataModule that every data set shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor

from brainalign.augmentations import Augmentation, View
from brainalign.data.batches import Batch, Batches, augment
from brainalign.data.identity import Identity
from brainalign.data.kept import Kept
from brainalign.data.preparation import Prepared, prepare
from brainalign.data.preprocessing.fitted import Preprocessing
from brainalign.data.preprocessing.treatment import Treatment
from brainalign.data.readers.source import Method, Source, Split
from brainalign.data.signals import Placement, place
from brainalign.data.stages import StageName
from brainalign.data.stimuli import Stimuli
from brainalign.data.subjects import Protocol, SubjectChoice
from brainalign.errors import UserError
from brainalign.files import absolute, data_home, default_cache_dir, digest
from brainalign.registry import Plugin, to_recipe
from brainalign.seeds import derived_seed, seeded
from brainalign.spec import Subject
from brainalign.vision import Backbone, Layers

# Longer than any trial, and shorter than any window given in milliseconds.
_MOST_SECONDS = 30
CONTINUOUS_BASELINE = (-0.2, 0.0)
# These options act on rows that are already prepared.
_SERVING = ("augmentations", "batch_size", "drop_last", "group_by_image", "placement")


class BrainData(Plugin, LightningDataModule, ABC):
    """Responses paired with the features of the images that evoked them.

    Args:
        views: The image views, by the role that the model knows them by.
        backbone: The frozen image model.
        root: The data set's folder, which is only read.
        protocol: intra trains and tests within subject. loso tests on a subject left out. joint
            trains one model on all subjects and tests it on each.
        subjects: Subjects to train on. Default: the first one found, for loso all the others, and
            for joint all.
        test_subjects: Subjects to test on. Default: those trained on, or for loso the first other.
        images: The folder of the images, if they are not under root.
        features: Ready image features, in place of extraction: an .npz or an authors' folder.
        cache_dir: Default: BRAINALIGN_CACHE, else the user's cache folder.
        channels: Channel names or groups, such as posterior. Default: all data channels.
        window: Start and end in seconds, both included. Default: the whole epoch.
        baseline: The seconds whose mean is taken off each epoch. auto is -0.2 to 0 for continuous
            recordings, and none for files of epochs.
        rate: Resample to this many Hz. Default: as recorded, or 250 for raw THINGS-EEG2.
        whitening: Estimated from each subject's training trials. auto is mvnn for raw
            THINGS-EEG2, none for the other THINGS files, and zscore for a lab's data.
        train_repetitions: Repetitions averaged into each training row. Default: all.
        test_repetitions: Repetitions averaged into each test query. Default: all.
        augmentations: Random changes to the training responses. Those drawn once come first.
        batch_size: Pairs per step.
        drop_last: Skip each epoch's partial batch, unless it is the only one.
        val_fraction: The share of training concepts held out for validation.
        split_seed: Chooses held-out concepts, whatever the run's seed.
        placement: Keep signals on the device or stream them from the cache.
            auto streams when they would fill over half of the free memory, or 4 GiB of the host's.
        group_by_image: Fill each batch with all subjects' responses to the same images.
    """

    kind = "data"
    # The default root's name under BRAINALIGN_DATA.
    folder_name: ClassVar[str]
    # How the makers of this data set's preprocessed files whitened them.
    prewhitened: ClassVar[Method] = "none"
    # Whether `open` has held out the test concepts itself, by `split_seed`.
    draws_test_set = False
    # A stored run on a test set that leaks can still be looked into, with a caveat.
    refuses_leaks = True

    def __init__(
        self,
        views: dict[str, View],
        backbone: Backbone,
        root: str | None = None,
        protocol: Protocol = "intra",
        subjects: list[int | str] | None = None,
        test_subjects: list[int | str] | None = None,
        images: str | None = None,
        features: str | None = None,
        cache_dir: str | None = None,
        channels: list[str] | str | None = None,
        window: tuple[float, float] | None = None,
        baseline: tuple[float, float] | Literal["auto"] | None = "auto",
        rate: float | None = None,
        whitening: Literal["auto", "mvnn", "zscore", "none"] = "auto",
        train_repetitions: int | None = None,
        test_repetitions: int | None = None,
        augmentations: list[Augmentation] | None = None,
        batch_size: int = 1024,
        drop_last: bool = False,
        val_fraction: float = 0.0,
        split_seed: int = 0,
        placement: Placement = "auto",
        group_by_image: bool = False,
    ) -> None:
        super().__init__()
        if not views:
            raise UserError("--data.views names no view.")
        _check_at_least_one(
            batch_size=batch_size,
            rate=rate,
            train_repetitions=train_repetitions,
            test_repetitions=test_repetitions,
        )
        _check_spans(window=window, baseline=None if baseline == "auto" else baseline)
        if not 0 <= val_fraction < 1:
            raise UserError(f"--data.val_fraction must be from 0 to below 1, not {val_fraction}.")
        self.views = views
        self.backbone = backbone
        self.root = absolute(root or data_home() / self.folder_name)
        self.images = _existing(images, "images")
        self.features = _existing(features, "features")
        self.cache_dir = absolute(cache_dir) if cache_dir else default_cache_dir()
        self.channels = channels
        self.window = window
        self.baseline = baseline
        self.rate = rate
        self.whitening = whitening
        self.repetitions: dict[Split, int | None] = {
            "train": train_repetitions,
            "test": test_repetitions,
        }
        self.augmentations = augmentations or []
        self.group_by_image = group_by_image
        if not group_by_image and any(own.needs_groups for own in self.augmentations):
            raise UserError("Mixing between subjects needs --data.group_by_image true.")
        self.seed = torch.initial_seed()
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.val_fraction = val_fraction
        self.split_seed = split_seed
        self.placement = placement
        self.subject_choice = SubjectChoice(protocol, subjects, test_subjects)
        self.kept = Kept()
        # A checkpoint's preprocessing, for the subjects that are to get it and not a new fit.
        self.fitted: dict[Subject, Preprocessing] = {}
        # Sentences on which files were read and how, from `open`.
        self.reading_notes: list[str] = []
        self._prepared: Prepared | None = None

    @abstractmethod
    def find_subjects(self) -> list[Subject]:
        """The subjects under `root`, cheaply. With none, raise an error that says what to do."""

    @abstractmethod
    def open(self, subjects: list[Subject]) -> tuple[dict[Subject, Source], Stimuli]:
        """These subjects' files, the first training subject first, and the images."""

    @property
    def simulated(self) -> bool:
        return False

    def chosen_subjects(self) -> tuple[list[Subject], list[Subject]]:
        """The subjects to train on, and those to test on."""
        return self.subject_choice.resolve(self.find_subjects(), self.root)

    def open_chosen(self) -> tuple[dict[Subject, Source], Stimuli]:
        """All of them together, since a split by concept depends on whose files are open."""
        train, test = self.chosen_subjects()
        return self.open(list(dict.fromkeys(train + test)))

    def treatment(self, source: Source) -> Treatment:
        usual = CONTINUOUS_BASELINE if source.continuous else None
        as_stored = self.whitening == "auto" and source.default_whitening == "none"
        return Treatment(
            baseline=usual if self.baseline == "auto" else self.baseline,
            rate=self.rate or source.default_rate,
            window=self.window,
            whitening=source.default_whitening if self.whitening == "auto" else self.whitening,
            channels=self.channels,
            repetitions=self.repetitions,
            continuous=source.continuous,
            prewhitened=self.prewhitened if as_stored else "none",
        )

    def unused_options(self) -> dict[str, str]:
        """Once the files are open: each option that is set and has no effect, with the reason."""
        unused = {}
        if self.split_seed and not (self.val_fraction or self.draws_test_set):
            unused["data.split_seed"] = "no concepts are drawn, so it has no effect. Drop it."
        for part in (part for view in self.views.values() for part in view.parts()):
            if isinstance(part, Layers) and part.layers is None and part.pooling != "class":
                unused["data.views"] = "pooling has no effect on the final embedding. Name layers."
        return unused

    def resolved_options(self) -> dict[str, Any]:
        paths = {name: getattr(self, name) for name in ("root", "images", "features", "cache_dir")}
        train, test = self.chosen_subjects()
        subjects = {"subjects": train, "test_subjects": None if test == train else test}
        return {name: path and str(path) for name, path in paths.items()} | subjects

    def prepare(self, device: torch.device | None = None) -> Prepared:
        """Fill the caches, once. Image features are extracted on `device`."""
        if self._prepared is None:
            self._prepared = prepare(self, device or self._device)
        return self._prepared

    def content_key(self) -> str:
        """The same for DataModules that prepare the same rows and features."""
        recipe = to_recipe(self)
        options = {name: own for name, own in recipe["options"].items() if name not in _SERVING}
        return digest([recipe["plugin"], options, list(self.views)])

    def prepare_from(self, kept: Kept, device: torch.device) -> Prepared:
        """Prepare with whatever an earlier run has left in `kept`, and leave the rest there."""

        def afresh() -> Prepared:
            kept.drop("train", "val", "test")
            return prepare(self, device)

        self.kept = kept
        self._prepared = kept.get("prepared", self.content_key(), afresh)
        return self._prepared

    def identity(self, stage: StageName) -> Identity:
        """Digests of a stage's content, which do not depend on where the files are."""
        prepared = self.prepare()
        rows = prepared.stages[stage]
        split: Split = "test" if stage == "test" else "train"
        own = [
            prepared.responses[subject].digests[split] for subject in dict.fromkeys(rows.subjects)
        ]
        return {
            "responses": digest(own)[:16],
            "images": digest(rows.images)[:16],
            "features": rows.features_digest[:16],
        }

    def identities(self) -> dict[StageName, Identity]:
        """That of each stage with rows, together with digests of what it was computed from."""
        prepared, found = self.prepare(), {}
        for name, rows in prepared.stages.items():
            if len(rows):
                origins = [prepared.responses[who].origin for who in dict.fromkeys(rows.subjects)]
                found[name] = self.identity(name) | {"responses_origin": digest(origins)[:16]}
                if origin := prepared.feature_origins.get("test" if name == "test" else "train"):
                    found[name]["features_origin"] = origin[:16]
        return found

    def check_trainable(self) -> None:
        images_per_batch = self.batch_size // self._rows_per_group()
        if min(images_per_batch, len(self.prepare().stages["train"].images)) < 2:
            raise UserError(
                "Contrastive training needs at least two images in a batch. "
                "Check --data.batch_size and the training trials."
            )

    def prepare_data(self) -> None:
        self.prepare()

    def train_dataloader(self) -> Batches:
        self.check_trainable()
        once = [augmentation for augmentation in self.augmentations if augmentation.once]
        with seeded(derived_seed(self.seed, "augmentations"), self._device):
            batches = self._batches("train", partial(augment, augmentations=once) if once else None)
        size = self.batch_size - self.batch_size % self._rows_per_group()
        targets = torch.from_numpy(self.prepare().stages["train"].targets)
        return replace(
            batches,
            batch_size=size,
            groups=targets if self.group_by_image else None,
            # A lone pair has no negatives, and BatchNorm refuses it.
            smallest_batch=size if self.drop_last else 2,
            shuffle=True,
            augmentations=[each for each in self.augmentations if not each.once],
        )

    def val_dataloader(self) -> Batches | list[Batches]:
        return self._batches("val") if self.val_fraction else []

    def test_dataloader(self) -> Batches:
        return self._batches("test")

    def predict_dataloader(self) -> Batches:
        return self._batches("test")

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        return batch  # It is made there.

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _rows_per_group(self) -> int:
        targets = self.prepare().stages["train"].targets
        return int(np.bincount(targets).max()) if self.group_by_image else 1

    def _batches(
        self, name: StageName, change: Callable[[Tensor], Tensor] | None = None
    ) -> Batches:
        prepared, device = self.prepare(), self._device
        stage = prepared.stages[name]

        def load() -> Batches:
            subjects = [prepared.spec.subject_index(subject) for subject in stage.subjects]
            return Batches(
                place(stage.blocks, device, self.placement, self.cache_dir, change),
                torch.tensor(subjects, device=device),
                torch.as_tensor(stage.targets, device=device),
                {role: torch.as_tensor(own, device=device) for role, own in stage.features.items()},
                self.batch_size,
            )

        # Signals that were changed once belong to this run's seed, and serve no other.
        key = object() if change else (device, self.placement)
        return replace(self.kept.get(name, key, load), batch_size=self.batch_size)


def _check_at_least_one(**options: float | None) -> None:
    for name, value in options.items():
        if value is not None and value < 1:
            raise UserError(f"--data.{name} must be at least 1, not {value}.")


def _check_spans(**options: tuple[float, float] | None) -> None:
    for name, span in options.items():
        if span and not -_MOST_SECONDS <= span[0] < span[1] <= _MOST_SECONDS:
            raise UserError(
                f"--data.{name} must be [start, end] in seconds, within {_MOST_SECONDS} s of the "
                f"stimulus, not {list(span)}."
            )


def _existing(path: str | None, option: str) -> Path | None:
    if path and not absolute(path).exists():
        raise UserError(f"--data.{option}: {absolute(path)} does not exist.")
    return absolute(path) if path else None
