"""The DataModule, which holds a reader, a split, the preprocessing and the features."""

import re
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import torch
from lightning import LightningDataModule
from torch import Tensor

from brainalign._utils.files import absolute, data_home, default_cache_dir, digest
from brainalign._utils.seeds import derived_seed, seeded
from brainalign.augmentations import Augmentation, View
from brainalign.config.effects import Effect, Place, options_with
from brainalign.data.batches import Batch, Batches, augment
from brainalign.data.cache import MemoryCache
from brainalign.data.choosing import ChosenTrials, OpenData
from brainalign.data.concept_lists import concepts_in
from brainalign.data.features import Computation
from brainalign.data.identity import StageDigests, StageName
from brainalign.data.names import session_label
from brainalign.data.preparation import Prepared, Request, prepare
from brainalign.data.preprocessing.fitted import Preprocessing
from brainalign.data.preprocessing.treatment import Treatment, check_span
from brainalign.data.readers.reader import Places, Reader
from brainalign.data.readers.source import Source
from brainalign.data.signals import Placement, place
from brainalign.data.splits import Split
from brainalign.data.splits.concepts import USUAL_TEST_FRACTION
from brainalign.data.splits.options import SplitOptions
from brainalign.data.splits.subjects import Protocol, SubjectChoice, Subjects
from brainalign.errors import UserError, check_range
from brainalign.registry import Plugin, lookup, to_recipe
from brainalign.spec import Subject
from brainalign.vision import Backbone, Layers
from brainalign.vision.text import picture_parts

_CHOOSES = Effect.CHOOSING_TRIALS
_FOR_STEPS = Effect.BATCHES | Effect.TRAINING | Effect.STEPS


class BrainData(Plugin, LightningDataModule):
    """Responses paired with the features of the images that evoked them.

    A subclass declares the options of one kind of data set, and sets `reader`.

    Args:
        views: The image views, by the role that the model knows them by.
        backbone: The frozen image model.
        root: The data set's folder, which is only read.
        images: The folder of the images, if they are not under root.
        features: Ready image features, in place of extraction: an .npz or an authors' folder.
        templates: A folder with a folder of images for each test concept. As in NICE, a test image
            is then scored as the mean of its concept's other images.
        cache_dir: Default: BRAINALIGN_CACHE, else the user's cache folder.
        protocol: intra trains and tests within subject. loso tests on a subject left out. joint
            trains one model on all subjects and tests it on each.
        subjects: Subjects to train on. Default: the first one found, for loso all the others, and
            for joint all.
        test_subjects: Subjects to test on. Default: those trained on, or for loso the first other.
        split: A plug-in that says which of those subjects' trials train, validate and test.
            Default: the data's own split, or else a draw of concepts.
        fold: The name of one of the split's folds. Without a split, [2, 5] is the second of five
            folds of the concepts. A study sets it for each run.
        test_fraction: The share of concepts held out for testing, where no split is given.
        test_sessions: Test on these sessions, and train on the others.
        train_sessions: With test_sessions, train only on these. They may be among the test
            sessions, whose other concepts then train.
        allow_seen_images: With test_sessions, train and test on all the images. With a split, let
            it test on concepts that it trains on. The result is then marked as not zero-shot.
        val_fraction: The share of training concepts held out for validation.
        train_fraction: The share of the training images that is used. A smaller one is part of a
            larger.
        without_concepts: Concepts to keep out of training and validation, so that another data set
            can test on them: names, a table, a folder of their images, or image_metadata.npy.
        split_seed: Chooses held-out concepts, whatever the run's seed.
        channels: Channel names or groups, such as posterior. Default: all data channels.
        window: Start and end in seconds, both included. Default: the whole epoch.
        baseline: The seconds whose mean is taken off each epoch. auto is -0.2 to 0 for continuous
            recordings, and none for files of epochs.
        rate: Resample to this many Hz. Default: as recorded, or 250 for raw THINGS-EEG2.
        whitening: Estimated from each subject's training trials. auto is mvnn for raw
            THINGS-EEG2, none for the other THINGS files, and zscore for a lab's data.
        train_repetitions: Repetitions averaged into each training row. Default: all.
        test_repetitions: Repetitions averaged into each test query. Default: all.
        seconds_per_trial: From one image to the next, for the minutes of recording. Default: the
            data set's, or a continuous recording's median.
        augmentations: Random changes to the training responses. Those drawn once come first.
        batch_size: Pairs per step.
        drop_last: Skip each epoch's partial batch, unless it is the only one.
        placement: Keep signals on the device or stream them from the cache.
            auto streams when they would fill over half of the free memory, or 4 GiB of the host's.
        group_by_image: Fill each batch with all subjects' responses to the same images.
    """

    kind = "data"
    # The default root's name under BRAINALIGN_DATA.
    folder_name: ClassVar[str]
    usual_seconds_per_trial: ClassVar[float | None] = None
    reader: Reader
    # False where the user says that the files do not have their trials as they were shown.
    files_tell_order = True

    def __init__(
        self,
        views: Annotated[dict[str, View], Effect.FEATURES],
        backbone: Annotated[Backbone, Effect.FEATURES],
        root: Place = None,
        images: Place = None,
        features: Place = None,
        templates: Annotated[str | None, Effect.PLACE | Effect.TESTING] = None,
        cache_dir: Annotated[str | None, Effect.PLACE | Effect.FEATURES] = None,
        protocol: Protocol = "intra",
        subjects: list[int | str] | None = None,
        test_subjects: Annotated[list[int | str] | None, Effect.TESTING] = None,
        split: Annotated[Split | None, _CHOOSES] = None,
        fold: Annotated[tuple[int, int] | int | str | None, _CHOOSES] = None,
        test_fraction: Annotated[float, _CHOOSES] = USUAL_TEST_FRACTION,
        test_sessions: Annotated[list[int | str] | None, _CHOOSES] = None,
        train_sessions: Annotated[list[int | str] | None, _CHOOSES] = None,
        allow_seen_images: Annotated[bool, _CHOOSES] = False,
        val_fraction: float = 0.0,
        train_fraction: Annotated[float, Effect.TRAINING] = 1.0,
        without_concepts: Annotated[list[str] | str | None, Effect.TRAINING] = None,
        split_seed: int = 0,
        channels: list[str] | str | None = None,
        window: tuple[float, float] | None = None,
        baseline: tuple[float, float] | Literal["auto"] | None = "auto",
        rate: float | None = None,
        whitening: Literal["auto", "mvnn", "zscore", "none"] = "auto",
        train_repetitions: Annotated[int | None, Effect.TRAINING] = None,
        test_repetitions: Annotated[int | None, Effect.TESTING] = None,
        seconds_per_trial: Annotated[float | None, Effect.INCIDENTAL] = None,
        augmentations: Annotated[list[Augmentation] | None, _FOR_STEPS] = None,
        batch_size: Annotated[int, Effect.BATCHES] = 1024,
        drop_last: Annotated[bool, _FOR_STEPS] = False,
        placement: Annotated[Placement, Effect.BATCHES | Effect.INCIDENTAL] = "auto",
        group_by_image: Annotated[bool, _FOR_STEPS] = False,
    ) -> None:
        super().__init__()
        if not views:
            raise UserError("--data.views names no view.")
        _check_at_least_one(
            rate=rate,
            train_repetitions=train_repetitions,
            test_repetitions=test_repetitions,
            batch_size=batch_size,
        )
        check_span("window", window)
        check_span("baseline", None if baseline == "auto" else baseline)
        if seconds_per_trial is not None:
            check_range("--data.seconds_per_trial", seconds_per_trial, 0.001, 600)
        for side, sessions in {"test": test_sessions, "train": train_sessions}.items():
            if sessions == []:
                raise UserError(f"--data.{side}_sessions is empty. Fill it in, or drop it.")
        if not group_by_image and any(step.needs_groups for step in augmentations or ()):
            raise UserError("Mixing between subjects needs --data.group_by_image true.")

        self.views, self.backbone = views, backbone
        self.root = absolute(root or data_home() / self.folder_name)
        self.images = _existing(images, "images")
        self.features = _existing(features, "features")
        self.templates = _existing(templates, "templates")
        self.cache_dir = absolute(cache_dir) if cache_dir else default_cache_dir()
        self.subject_choice = SubjectChoice(protocol, subjects, test_subjects)
        self.split_options = SplitOptions(
            split=split,
            fold=_fold_named(fold),
            test_fraction=test_fraction,
            test_sessions=sorted(set(map(session_label, test_sessions or []))),
            train_sessions=sorted(set(map(session_label, train_sessions or []))),
            allow_seen_images=allow_seen_images,
            without_concepts=concepts_in(without_concepts),
            val_fraction=val_fraction,
            train_fraction=train_fraction,
            seed=split_seed,
        )
        # The arguments of `Treatment.for_source`.
        self.treatment_options: dict[str, Any] = {
            "channels": channels,
            "window": window,
            "baseline": baseline,
            "rate": rate,
            "whitening": whitening,
            "repetitions": {"train": train_repetitions, "test": test_repetitions},
        }
        self.seconds_per_trial = seconds_per_trial or self.usual_seconds_per_trial
        self.augmentations = augmentations or []
        self.batch_size, self.drop_last = batch_size, drop_last
        self.placement, self.group_by_image = placement, group_by_image

        self._seed = torch.initial_seed()
        self._memory = MemoryCache()
        self._fitted: Mapping[Subject, Preprocessing] = {}
        self._refuses_leaks = True
        self._prepared: Prepared | None = None

    @property
    def data_set(self) -> str:
        """The data set's name. Under one name, subjects with one label are the same person."""
        return type(self).__name__

    @property
    def simulated(self) -> bool:
        return False

    @property
    def places(self) -> Places:
        return Places(self.root, self.images, self.cache_dir)

    @property
    def has_given_epochs(self) -> bool:
        """Whether the data are epochs that were given in Python, in the cache or a run's copy."""
        return self.root.parent.name == "epochs" and bool(
            re.fullmatch("[0-9a-f]{32}", self.root.name)
        )

    @property
    def whitens_by_session(self) -> bool:
        return True

    @property
    def has_validation(self) -> bool:
        """Whether there are validation trials. Only a split plug-in needs the files to tell."""
        options = self.split_options
        if options.val_fraction or not options.split:
            return bool(options.val_fraction)
        if self._prepared:
            return bool(len(self._prepared.stages["val"]))
        return bool(options.chosen(self.open().folds(options)).validation.any())

    @property
    def prepared(self) -> Prepared:
        """The stages and all that is known of them. They are prepared if they are not yet."""
        return self._prepared or self.prepare()

    def find_subjects(self) -> list[Subject]:
        return self.reader.find_subjects()

    def chosen_subjects(self) -> Subjects:
        return self.subject_choice.for_one_run(self.reader.find_subjects(), self.root)

    def for_subjects(self, subjects: Subjects) -> Self:
        """Return a copy that trains and tests on these subjects, and shares the files found."""
        other = copy(self)
        other.subject_choice = SubjectChoice(self.subject_choice.protocol, *subjects)
        other._prepared = None
        return other

    def open(self, needs_images: bool = False) -> OpenData:
        """Open the chosen subjects' files, and list their trials."""
        return OpenData(self.reader, self.chosen_subjects(), needs_images, self.files_tell_order)

    def chosen_trials(self, needs_images: bool = False) -> ChosenTrials:
        """Open the chosen subjects' files, and split their trials."""
        return self.open(needs_images).chosen(self.split_options, self.whitens_by_session)

    def adopt(self, fitted: Mapping[Subject, Preprocessing], refuses_leaks: bool = True) -> None:
        """Prepare with a checkpoint's preprocessing, for the subjects that it has one for.

        Args:
            refuses_leaks: False turns a leak into a caveat, so that a stored run still opens.
        """
        self._fitted, self._refuses_leaks, self._prepared = fitted, refuses_leaks, None

    def prepare(self, device: torch.device | None = None) -> Prepared:
        """Fill the caches, once. Image features are extracted on `device`."""
        if self._prepared is None:
            self._prepared = self._prepare_afresh(device or self._device)
        return self._prepared

    def prepare_from(self, memory: MemoryCache, device: torch.device) -> Prepared:
        """Prepare with whatever an earlier run has left in `memory`, and leave the rest there."""

        def afresh() -> Prepared:
            memory.drop("train", "val", "test")
            return self._prepare_afresh(device)

        self._memory = memory
        self._prepared = memory.get("prepared", content_key(to_recipe(self)), afresh)
        return self._prepared

    def identity(self, stage: StageName) -> StageDigests:
        """Return the digests of a stage's content alone, without those of its origin."""
        digests = self.prepared.identities[stage]
        return {part: digests[part] for part in ("responses", "images", "features")}

    def unused_options(self) -> dict[str, str]:
        """Map each option that is set and has no effect on these files to the reason."""
        unused = dict(self.prepared.unused_options)
        for part in (part for view in self.views.values() for part in view.parts()):
            if isinstance(part, Layers) and part.layers is None and part.pooling != "class":
                unused["data.views"] = "pooling has no effect on the final embedding. Name layers."
        return unused

    def resolved_options(self) -> dict[str, Any]:
        paths = {name: getattr(self, name) for name in PLACES}
        train, test = self.chosen_subjects()
        return {name: path and str(path) for name, path in paths.items()} | {
            "subjects": train,
            "test_subjects": None if test == train else test,
            "without_concepts": self.split_options.without_concepts or None,
        }

    def check_trainable(self) -> None:
        images_per_batch = self.batch_size // self._rows_per_group()
        if min(images_per_batch, len(self.prepared.stages["train"].images)) < 2:
            raise UserError(
                "Contrastive training needs at least two images in a batch. "
                "Check --data.batch_size and the training trials."
            )

    def prepare_data(self) -> None:
        self.prepare()

    def train_dataloader(self) -> Batches:
        self.check_trainable()
        once = [augmentation for augmentation in self.augmentations if augmentation.once]
        with seeded(derived_seed(self._seed, "augmentations"), self._device):
            batches = self._batches("train", partial(augment, augmentations=once) if once else None)
        size = self.batch_size - self.batch_size % self._rows_per_group()
        targets = torch.from_numpy(self.prepared.stages["train"].targets)
        return replace(
            batches,
            batch_size=size,
            groups=targets if self.group_by_image else None,
            # A lone pair has no negatives, and BatchNorm refuses it.
            smallest_batch=size if self.drop_last else 2,
            shuffle=True,
            augmentations=[step for step in self.augmentations if not step.once],
        )

    def val_dataloader(self) -> Batches | list[Batches]:
        return self._batches("val") if self.has_validation else []

    def test_dataloader(self) -> Batches:
        return self._batches("test")

    def predict_dataloader(self) -> Batches:
        return self._batches("test")

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Batch:
        return batch  # It is made there.

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def list_trials(self) -> pd.DataFrame:
        """List every trial with its role, or why it cannot be used, without reading any signal."""
        opened = self.open()
        for source in opened.files.sources.values():
            for doubt in source.doubts():
                raise UserError("\n".join(doubt))
        table = opened.table(self.split_options)
        for subject, source in opened.files.sources.items():
            if source.continuous:
                of_subject = opened.trials[opened.trials["subject"] == subject]
                reasons = source.unusable(of_subject, self._treatment_of(source).span)
                table.loc[reasons.index, "dropped"] = reasons
                table.loc[reasons.index, table.columns.str.startswith("role")] = ""
        return table

    def _treatment_of(self, source: Source) -> Treatment:
        treatment = Treatment.for_source(source, self.reader.prewhitened, **self.treatment_options)
        return self.reader.adjusted(treatment, source)

    def _prepare_afresh(self, device: torch.device) -> Prepared:
        needs_images = not self.features and any(map(picture_parts, self.views.values()))
        folders = [*filter(None, [self.images]), *self.reader.image_folders()]
        request = Request(
            root=self.root,
            split=self.split_options,
            treatment_of=self._treatment_of,
            views=self.views,
            computation=Computation(self.backbone, self.cache_dir, device, folders),
            ready_features=self.features,
            templates=self.templates,
            seconds_per_trial=self.seconds_per_trial,
            fitted=self._fitted,
            refuses_leaks=self._refuses_leaks,
        )
        return prepare(self.chosen_trials(needs_images), request, self._memory)

    def _rows_per_group(self) -> int:
        targets = self.prepared.stages["train"].targets
        return int(np.bincount(targets).max()) if self.group_by_image else 1

    def _batches(
        self, name: StageName, change: Callable[[Tensor], Tensor] | None = None
    ) -> Batches:
        prepared, device, dtype = self.prepared, self._device, torch.float32
        stage = prepared.stages[name]
        if name == "train" and self.trainer:
            # A model that trains in 16 bits needs no more, which halves the room for signals.
            dtype = getattr(self.trainer.lightning_module, "signal_dtype", dtype)

        def load() -> Batches:
            subjects = [prepared.spec.subject_index(subject) for subject in stage.subjects]
            return Batches(
                place(stage.blocks, device, self.placement, self.cache_dir, change, dtype=dtype),
                torch.tensor(subjects, device=device),
                torch.as_tensor(stage.targets, device=device),
                {
                    role: torch.as_tensor(rows, device=device)
                    for role, rows in stage.features.items()
                },
                self.batch_size,
            )

        # Signals that were changed once belong to this run's seed, and serve no other.
        key = object() if change else (device, self.placement, dtype)
        return replace(self._memory.get(name, key, load), batch_size=self.batch_size)


# The options that name where data are, and may be given anew if those have moved.
PLACES = options_with(Effect.PLACE, BrainData)


def content_key(recipe: dict[str, Any]) -> str:
    """Digest a DataModule's recipe, alike for those that prepare the same rows and features."""
    serving = options_with(Effect.BATCHES, lookup(recipe["plugin"]))
    options = {name: value for name, value in recipe["options"].items() if name not in serving}
    return digest([recipe["plugin"], options, list(options["views"])])


def _fold_named(fold: Any) -> tuple[int, int] | str | None:
    if isinstance(fold, list | tuple):
        return fold[0], fold[1]
    return None if fold is None else str(fold)


def _check_at_least_one(**options: float | None) -> None:
    for name, value in options.items():
        if value is not None and value < 1:
            raise UserError(f"--data.{name} must be at least 1, not {value}.")


def _existing(path: str | None, option: str) -> Path | None:
    if path and not absolute(path).exists():
        raise UserError(f"--data.{option}: {absolute(path)} does not exist.")
    return absolute(path) if path else None
