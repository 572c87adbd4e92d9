"""THINGS-MEG as OpenNeuro has it: each participant's epochs, split over several FIF files."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from brainalign.data.readers.epochs import as_trials, open_fif_epochs, parts_of
from brainalign.data.readers.source import SIDES, Source, Span, Trials
from brainalign.data.readers.tables import read_table
from brainalign.data.readers.things.images import ThingsImages
from brainalign.data.readers.things.meg_images import label_trials
from brainalign.data.trials import IMAGE_ORDER, trials_in_file
from brainalign.errors import UserError
from brainalign.spec import Subject


class FifFiles(Source):
    layout = "OpenNeuro FIF"
    # The values are already z-scores against each epoch's baseline.
    default_whitening = "none"
    keeps_test_images_apart = True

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

    def trials(self) -> pd.DataFrame:
        labels = self._labels
        is_used = labels["split"].isin(SIDES)
        in_order = labels.dropna(subset="image").sort_values(["number", "image"])["image"].unique()
        place = {image: at for at, image in enumerate(in_order)}
        images = labels["image"].fillna("").tolist()
        columns = {
            "concept": labels["concept"].fillna("").tolist(),
            "split": labels["split"].where(is_used, "").tolist(),
            # The other images of the test concepts can serve another split, unlike catch trials.
            "dropped": labels["split"].where(labels["image"].isna(), "").tolist(),
            IMAGE_ORDER: [place.get(image, -1) for image in images],
        }
        return trials_in_file(self.path.name, images, **columns)

    def read(self, file: str, trials: pd.DataFrame, span: Span) -> Trials:
        images = trials["image"].set_axis(trials["number"])
        return as_trials(self._epochs, self.path, images, trials.index.to_numpy())

    @cached_property
    def _epochs(self) -> Any:
        return open_fif_epochs(self.path)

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
