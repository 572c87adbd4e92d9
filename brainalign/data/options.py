"""What every data set is asked: which subjects, trials and views to read, and how."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Literal

from brainalign._utils.files import absolute, data_home, default_cache_dir
from brainalign.augmentations import View
from brainalign.data.cache import MemoryCache
from brainalign.data.concept_lists import concepts_in
from brainalign.data.preprocessing.fitted import Preprocessing
from brainalign.data.preprocessing.treatment import Treatment
from brainalign.data.readers.source import Method, Source, Split
from brainalign.data.stimuli import Stimuli
from brainalign.data.subjects import Protocol, SubjectChoice
from brainalign.errors import UserError, check_range
from brainalign.registry import Plugin
from brainalign.spec import Subject
from brainalign.vision import Backbone, Layers

# Longer than any trial, and shorter than any window given in milliseconds.
_MOST_SECONDS = 30
CONTINUOUS_BASELINE = (-0.2, 0.0)
# The options that name where data are, and may be given anew if those have moved.
PLACES = ("root", "images", "features", "templates", "cache_dir")


class DataOptions(Plugin, ABC):
    """The part of `BrainData` that preparation reads.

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
        val_fraction: The share of training concepts held out for validation.
        split_seed: Chooses held-out concepts, whatever the run's seed.
        train_fraction: The share of the training images that is used. A smaller one is part of a
            larger.
        without_concepts: Concepts to keep out of training and validation, so that another data set
            can test on them: names, a table, a folder of their images, or image_metadata.npy.
        seconds_per_trial: From one image to the next, for the minutes of recording. Default: the
            data set's, or a continuous recording's median.
        templates: A folder with a folder of images for each test concept. As in NICE, a test image
            is then scored as the mean of its concept's other images.
    """

    kind = "data"
    # The default root's name under BRAINALIGN_DATA.
    folder_name: ClassVar[str]
    # How the makers of this data set's preprocessed files whitened them.
    prewhitened: ClassVar[Method] = "none"
    usual_seconds_per_trial: ClassVar[float | None] = None
    # Whether `open` has held out the test concepts itself, by `split_seed`.
    draws_test_set = False
    # A stored run on a test set that leaks can still be looked into, with a caveat.
    refuses_leaks = True
    # Whether the user has asked for a test on the training images, in other sessions.
    allow_seen_images = False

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
        val_fraction: float = 0.0,
        split_seed: int = 0,
        train_fraction: float = 1.0,
        without_concepts: list[str] | str | None = None,
        seconds_per_trial: float | None = None,
        templates: str | None = None,
    ) -> None:
        super().__init__()
        if not views:
            raise UserError("--data.views names no view.")
        check_at_least_one(
            rate=rate,
            train_repetitions=train_repetitions,
            test_repetitions=test_repetitions,
        )
        _check_spans(window=window, baseline=None if baseline == "auto" else baseline)
        if not 0 <= val_fraction < 1:
            raise UserError(f"--data.val_fraction must be from 0 to below 1, not {val_fraction}.")
        if not 0 < train_fraction <= 1:
            raise UserError(
                f"--data.train_fraction must be above 0 and up to 1, not {train_fraction}."
            )
        self.views = views
        self.backbone = backbone
        self.root = absolute(root or data_home() / self.folder_name)
        self.images = _existing(images, "images")
        self.features = _existing(features, "features")
        self.templates = _existing(templates, "templates")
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
        self.val_fraction = val_fraction
        self.train_fraction = train_fraction
        self.without_concepts = concepts_in(without_concepts)
        if seconds_per_trial is not None:
            check_range("--data.seconds_per_trial", seconds_per_trial, 0.001, 600)
        self.seconds_per_trial = seconds_per_trial or self.usual_seconds_per_trial
        self.split_seed = split_seed
        self.subject_choice = SubjectChoice(protocol, subjects, test_subjects)
        self.memory = MemoryCache()
        # A checkpoint's preprocessing, for the subjects that are to get it and not a new fit.
        self.fitted: dict[Subject, Preprocessing] = {}
        # Sentences on which files were read and how, from `open`.
        self.reading_notes: list[str] = []

    @abstractmethod
    def find_subjects(self) -> list[Subject]:
        """The subjects under `root`, cheaply. With none, raise an error that says what to do."""

    @abstractmethod
    def open(self, subjects: list[Subject]) -> tuple[dict[Subject, Source], Stimuli]:
        """These subjects' files, the first training subject first, and the images."""

    @property
    def data_set(self) -> str:
        """Its name. Under the same one, subjects with the same label are the same person."""
        return type(self).__name__

    @property
    def simulated(self) -> bool:
        return False

    def image_folders(self) -> list[Path]:
        """Where the images and their captions may be."""
        return [self.root, self.root / "images", self.root / "stimuli"]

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
        if self.split_seed and not (
            self.val_fraction or self.draws_test_set or self.train_fraction < 1
        ):
            unused["data.split_seed"] = "no concepts are drawn, so it has no effect. Drop it."
        for part in (part for view in self.views.values() for part in view.parts()):
            if isinstance(part, Layers) and part.layers is None and part.pooling != "class":
                unused["data.views"] = "pooling has no effect on the final embedding. Name layers."
        return unused

    def resolved_options(self) -> dict[str, Any]:
        paths = {name: getattr(self, name) for name in PLACES}
        train, test = self.chosen_subjects()
        subjects = {"subjects": train, "test_subjects": None if test == train else test}
        return (
            {name: path and str(path) for name, path in paths.items()}
            | subjects
            | {"without_concepts": self.without_concepts or None}
        )


def check_at_least_one(**options: float | None) -> None:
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
