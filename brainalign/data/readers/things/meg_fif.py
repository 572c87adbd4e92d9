"""THINGS-MEG as OpenNeuro has it: each participant's epochs, split over several FIF files."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from brainalign.data.readers.epochs import as_trials, open_epochs, parts_of
from brainalign.data.readers.source import SPLITS, Source, Span, Split, Trials
from brainalign.data.readers.tables import read_table
from brainalign.data.readers.things.images import ThingsImages
from brainalign.data.readers.things.meg_images import label_trials, shown_in
from brainalign.errors import UserError
from brainalign.spec import Subject


class FifFiles(Source):
    layout = "OpenNeuro FIF"
    # The values are already z-scores against each epoch's baseline.
    default_whitening = "none"

    def __init__(self, path: Path, images: ThingsImages) -> None:
        self.path = path
        self._nearby = images.nearby

    @classmethod
    def subject_at(cls, path: Path) -> Subject | None:
        match = re.fullmatch(r"preprocessed_P(\d+)-epo\.fif", path.name)
        return int(match[1]) if match else None

    @cached_property
    def files(self) -> list[Path]:
        return parts_of(self.path)

    def settings(self) -> Any:
        return self._labels.to_json()

    def sensors(self) -> Any:
        return self._epochs.info

    def known_images(self, split: Split) -> list[str]:
        return list(shown_in(self._labels, split))

    def read(self, session: str, split: Split, span: Span) -> list[Trials]:
        fates = self._labels["split"]
        # Reported once, with the training trials.
        left_out = fates[~fates.isin(SPLITS)].value_counts().to_dict() if split == "train" else {}
        images = self._labels["image"][fates == split]
        shown = shown_in(self._labels, split)
        return [as_trials(self._epochs, self.path, images, shown, left_out)]

    @cached_property
    def _epochs(self) -> Any:
        return open_epochs(self.path)

    @cached_property
    def _labels(self) -> pd.DataFrame:
        if self._epochs.metadata is not None:
            return label_trials(
                self._epochs.metadata.set_axis(range(1, len(self._epochs) + 1)), self.path
            )
        name = f"sample_attributes_P{self.subject_at(self.path)}.csv"
        path = next((path for path in self._nearby if path.name == name), None)
        if path is None:
            raise UserError(
                f"{self.path} has no metadata, and {name} is not there.\n"
                "Fetch it with `brainalign download things-meg`."
            )
        table = read_table(path)
        if len(table) != len(self._epochs):
            raise UserError(
                f"{path} has {len(table):,} trials and {self.path} has {len(self._epochs):,}. "
                "They must match row for row."
            )
        return label_trials(table, path)
