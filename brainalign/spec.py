"""The sizes and names that a model takes from its data."""

from dataclasses import dataclass, field

import numpy as np

Subject = int | str
# Features (images, width), or (images, depth, width) for a stack, by view role.
Features = dict[str, np.ndarray]


@dataclass(frozen=True)
class DataSpec:
    """What the data look like.

    Attributes:
        channels: Channel names, in the order of the signals' second axis.
        times: Seconds from stimulus onset, one for each sample.
        sfreq: Samples per second.
        subjects: The training subjects. Models see a subject as its index here, and any other
            subject as `n_subjects`.
        views: The feature width of each image view, by its role.
        stacks: The depth of each view that is a stack of features.
    """

    channels: tuple[str, ...]
    times: tuple[float, ...]
    sfreq: float
    subjects: tuple[Subject, ...]
    views: dict[str, int]
    stacks: dict[str, int] = field(default_factory=dict)

    @property
    def n_chans(self) -> int:
        return len(self.channels)

    @property
    def n_times(self) -> int:
        return len(self.times)

    @property
    def n_subjects(self) -> int:
        return len(self.subjects)

    @property
    def embed_dim(self) -> int:
        """The width that an encoder returns: that of the first view's features."""
        return next(iter(self.views.values()))

    def subject_index(self, subject: Subject | None) -> int:
        return self.subjects.index(subject) if subject in self.subjects else self.n_subjects
