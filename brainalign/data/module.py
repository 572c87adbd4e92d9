"""The DataModule that every data set shares."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from lightning import LightningDataModule

from brainalign.augmentations import View
from brainalign.data.batches import Batch, Batches, Placement, place
from brainalign.data.cache import CachedResponses, cached_responses, check_present
from brainalign.data.conversion import Rows, Treatment, check_same_times
from brainalign.data.names import subject_id, subject_label, subject_order
from brainalign.data.source import Source, Split
from brainalign.data.splits import check_disjoint, hold_out
from brainalign.data.stages import Stage, join
from brainalign.data.stimuli import Features, Stimuli, extracted_features, ready_features
from brainalign.errors import UserError, listing
from brainalign.files import absolute, default_cache_dir, digest
from brainalign.registry import Plugin
from brainalign.seeds import derived_seed
from brainalign.spec import DataSpec, Subject
from brainalign.vision import Backbone

StageName = Literal["train", "val", "test"]


@dataclass(frozen=True)
class Prepared:
    """A data set with all its caches filled."""

    spec: DataSpec
    layout: str
    responses: dict[Subject, CachedResponses]
    stages: dict[StageName, Stage]
    notes: list[str]


class BrainData(Plugin, LightningDataModule, ABC):
    """Responses paired with the features of the images that evoked them.

    Args:
        views: The image views, by the role that the model knows them by.
        backbone: The frozen image model.
        root: The data set's folder, which is only read.
        subjects: Subjects to train on. Default: the first one found.
        test_subjects: Subjects to test on. Default: those trained on.
        images: The folder of the images, if they are not under root.
        features: Ready image features, in place of extraction: an .npz or an authors' folder.
        cache_dir: Default: BRAINALIGN_CACHE, else the user's cache folder.
        channels: Channel names or groups, such as posterior. Default: all data channels.
        window: Start and end in seconds, both included. Default: the whole epoch.
        whitening: Each subject's scaling, estimated from their training responses.
            auto leaves whitened files as they are and z-scores the others.
        batch_size: Pairs per step.
        drop_last: Skip each epoch's partial batch, unless it is the only one.
        val_fraction: The share of training concepts held out for validation.
        split_seed: Chooses held-out concepts, whatever the run's seed.
        placement: Keep signals on the device or stream them from the cache.
            auto streams when they would fill over half of the free memory.
    """

    kind = "data"
    # The default root's name under BRAINALIGN_DATA.
    folder_name: ClassVar[str]

    def __init__(
        self,
        views: dict[str, View],
        backbone: Backbone,
        root: str | None = None,
        subjects: list[int | str] | None = None,
        test_subjects: list[int | str] | None = None,
        images: str | None = None,
        features: str | None = None,
        cache_dir: str | None = None,
        channels: list[str] | str | None = None,
        window: tuple[float, float] | None = None,
        whitening: Literal["auto", "zscore", "none"] = "auto",
        batch_size: int = 1024,
        drop_last: bool = False,
        val_fraction: float = 0.0,
        split_seed: int = 0,
        placement: Placement = "auto",
    ) -> None:
        super().__init__()
        if not views:
            raise UserError("--data.views names no view.")
        if batch_size < 1:
            raise UserError(f"--data.batch_size must be at least 1, not {batch_size}.")
        if not 0 <= val_fraction < 1:
            raise UserError(f"--data.val_fraction must be from 0 to below 1, not {val_fraction}.")
        self.views = views
        self.backbone = backbone
        data_home = Path(os.environ.get("BRAINALIGN_DATA") or "data")
        self.root = absolute(root or data_home / self.folder_name)
        self.images = _existing(images, "images")
        self.features = _existing(features, "features")
        self.cache_dir = absolute(cache_dir) if cache_dir else default_cache_dir()
        self.channels = channels
        self.window = window
        self.whitening = whitening
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.val_fraction = val_fraction
        self.split_seed = split_seed
        self.placement = placement
        self._wanted = {"subjects": subjects, "test_subjects": test_subjects}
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
        found = sorted(self.find_subjects(), key=subject_order)
        train = self._choose("subjects", found, default=found[:1])
        return train, self._choose("test_subjects", found, default=train)

    def resolved_options(self) -> dict[str, Any]:
        """The options whose meaning would otherwise depend on the working folder or the day."""
        paths = {name: getattr(self, name) for name in ("root", "images", "features", "cache_dir")}
        return {name: path and str(path) for name, path in paths.items()} | {
            "subjects": self.chosen_subjects()[0]
        }

    def recipe_options(self) -> dict[str, Any]:
        return super().recipe_options() | self.resolved_options()

    def prepare(self, device: torch.device | None = None) -> Prepared:
        """Fill the caches, once. Image features are extracted on `device`."""
        if self._prepared is None:
            self._prepared = self._prepare(device or self._device)
        return self._prepared

    def identity(self, stage: StageName) -> dict[str, str]:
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
            "features": rows.features_digest()[:16],
        }

    def check_trainable(self) -> None:
        if min(self.batch_size, len(self.prepare().stages["train"].images)) < 2:
            raise UserError(
                "Contrastive training needs at least two images in a batch. "
                "Check --data.batch_size and the training trials."
            )

    def prepare_data(self) -> None:
        self.prepare()

    def train_dataloader(self) -> Batches:
        self.check_trainable()
        return replace(self._batches("train"), drop_last=self.drop_last, shuffle_seed=self._seed)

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

    def _seed(self) -> int:
        """The model reseeds torch at each epoch, so a resumed run sees the same order."""
        return derived_seed(torch.initial_seed(), "order")

    def _batches(self, name: StageName) -> Batches:
        prepared, device = self.prepare(), self._device
        stage = prepared.stages[name]
        subjects = [prepared.spec.subject_index(subject) for subject in stage.subjects]
        return Batches(
            place(stage.blocks, device, self.placement),
            torch.tensor(subjects, device=device),
            torch.as_tensor(stage.targets, device=device),
            {role: torch.as_tensor(rows, device=device) for role, rows in stage.features.items()},
            self.batch_size,
        )

    def _choose(self, option: str, found: list[Subject], default: list[Subject]) -> list[Subject]:
        wanted = self._wanted[option]
        if wanted is None:
            return default
        chosen = sorted({subject_id(label) for label in wanted}, key=subject_order)
        if not chosen:
            raise UserError(f"--data.{option} is empty. Choose from {listing(found, limit=12)}.")
        if missing := [subject_label(subject) for subject in chosen if subject not in found]:
            raise UserError(
                f"--data.{option}: {self.root} has no {listing(missing)}.\n"
                f"It has {listing(map(subject_label, found), limit=12)}."
            )
        return chosen

    def _prepare(self, device: torch.device) -> Prepared:
        train_subjects, test_subjects = self.chosen_subjects()
        sources, stimuli = self.open(list(dict.fromkeys(train_subjects + test_subjects)))
        responses = self._convert(sources)
        rows: dict[Split, dict[Subject, Rows]] = {
            "train": {subject: responses[subject].train for subject in train_subjects},
            "test": {subject: responses[subject].test for subject in test_subjects},
        }
        images = {split: _distinct(own, "images") for split, own in rows.items()}
        self._check_split(rows)
        held_out: set[str] = set()
        if self.val_fraction:
            concepts = _distinct(rows["train"], "concepts")
            held_out = hold_out(concepts, self.val_fraction, self.split_seed, "val_fraction")

        features, notes = self._features(stimuli, images, device)
        training = rows["train"], images["train"], features["train"]
        stages: dict[StageName, Stage] = {
            "train": join(*training, keep=lambda concept: concept not in held_out),
            "val": join(*training, keep=lambda concept: concept in held_out),
            "test": join(rows["test"], images["test"], features["test"]),
        }
        first = responses[train_subjects[0]]
        spec = DataSpec(
            channels=tuple(first.channels),
            times=tuple(first.times),
            sfreq=round((len(first.times) - 1) / (first.times[-1] - first.times[0]), 4),
            subjects=tuple(train_subjects),
            views={role: values.shape[1] for role, values in features["train"].items()},
        )
        notes = [note for own in responses.values() for note in own.notes] + notes
        layout = sources[train_subjects[0]].layout
        return Prepared(spec, layout, responses, stages, list(dict.fromkeys(notes)))

    def _convert(self, sources: dict[Subject, Source]) -> dict[Subject, CachedResponses]:
        """Every subject's responses, on the first one's channels and times."""
        check_present(list(sources.values()))
        responses: dict[Subject, CachedResponses] = {}
        for subject, source in sources.items():
            method = source.default_whitening if self.whitening == "auto" else self.whitening
            treatment = Treatment(self.channels, self.window, method)
            own = cached_responses(source, treatment, self.cache_dir)
            first_subject, first = next(iter(responses.items()), (subject, own))
            if own.channels != first.channels:
                matched = replace(treatment, channels=first.channels)
                own = cached_responses(source, matched, self.cache_dir)
            check_same_times(own.times, first.times, source.files[0], subject_label(first_subject))
            responses[subject] = own
        return responses

    def _check_split(self, rows: dict[Split, dict[Subject, Rows]]) -> None:
        for split, own in rows.items():
            if empty := [subject_label(subject) for subject in own if not own[subject].images]:
                raise UserError(f"{self.root}: there are no {split} trials for {listing(empty)}.")
        for what in ("concepts", "images"):
            train, test = (_distinct(own, what) for own in rows.values())
            check_disjoint(train, test, what, self.root)
        if len(_distinct(rows["test"], "images")) < 2:
            raise UserError(f"{self.root} has only one test image, and ranking needs two or more.")

    def _features(
        self, stimuli: Stimuli, images: dict[Split, list[str]], device: torch.device
    ) -> tuple[dict[Split, Features], list[str]]:
        if self.features:
            return ready_features(self.features, stimuli, images, self.backbone, self.views)
        extracted = extracted_features(
            stimuli, images, self.backbone, self.views, self.cache_dir, device
        )
        return extracted, []


def _distinct(rows: dict[Subject, Rows], attribute: str) -> list[str]:
    return sorted({name for own in rows.values() for name in getattr(own, attribute)})


def _existing(path: str | None, option: str) -> Path | None:
    if path and not absolute(path).exists():
        raise UserError(f"--data.{option}: {absolute(path)} does not exist.")
    return absolute(path) if path else None
