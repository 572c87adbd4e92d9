"""Epochs that MNE saved."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from brainalign.data.recordings.labels import read_labels
from brainalign.data.source import Piece, Source, Split, Trials, piece_slices
from brainalign.errors import UserError, listing, reading


class EpochsFile(Source):
    """One subject's `-epo.fif`, read a piece at a time."""

    layout = "MNE epochs"
    default_whitening = "zscore"

    def __init__(self, path: Path) -> None:
        import mne

        self.path = path
        with reading(path, "MNE epochs"), warnings.catch_warnings():
            # MNE only warns of a file that ends early.
            warnings.filterwarnings("error", "Invalid tag")
            warnings.filterwarnings("ignore", "This filename")
            self._epochs = mne.read_epochs(path, preload=False, verbose="warning")
        self.labels = read_labels(self._epochs.metadata, path)

    @property
    def files(self) -> list[Path]:
        stem = self.path.name.removesuffix(".fif")
        return [self.path, *sorted(self.path.parent.glob(f"{stem}-[0-9]*.fif"))]

    def settings(self) -> Any:
        return self.labels[["concept", "split"]].to_numpy().tolist()

    def read(self, split: Split) -> Trials:
        import mne

        info = self._epochs.info
        picks = mne.pick_types(
            info, meg=True, eeg=True, csd=True, seeg=True, ecog=True, ref_meg=False, exclude=()
        )
        if not len(picks):
            raise UserError(f"{self.path} has no EEG or MEG channels. Set their types in MNE.")
        channels = [info["ch_names"][pick] for pick in picks]
        labels = self.labels[self.labels["split"] == split]
        rows, times = labels.index.to_numpy(), self._epochs.times

        def pieces() -> Iterator[Piece]:
            for piece in piece_slices(len(rows), info["nchan"] * len(times)):
                with reading(self.path, "MNE epochs"):
                    signals = self._epochs.get_data(item=rows[piece], verbose="error")
                yield np.arange(piece.start, piece.stop), signals[:, picks]

        bad = [name for name in channels if name in info["bads"]]
        notes = [f"{self.path.name}: bad channels are zeroed: {listing(bad, 12)}."] if bad else []
        concepts = dict(zip(labels["image"], labels["concept"], strict=True))
        images = labels["image"].tolist()
        return Trials(self.path, images, concepts, channels, times, pieces, bad, notes)
