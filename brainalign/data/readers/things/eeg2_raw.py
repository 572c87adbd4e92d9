"""The raw recordings of THINGS-EEG2: a continuous array for each session and split."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from brainalign._utils.pickles import read_pickled_dict
from brainalign.data.names import concept_of, subject_in
from brainalign.data.preprocessing.channels import in_standard_order
from brainalign.data.readers.source import SPLITS, Source, Span, Split, Trials
from brainalign.data.readers.things.eeg2_images import BY_LISTING, METADATA
from brainalign.data.readers.things.images import NO_CONCEPT_NAMES, ThingsImages
from brainalign.errors import UserError, reading
from brainalign.spec import Subject

_FILE_NAMES = {
    "train": ("raw_eeg_training.npy", "raw_eeg_train.npy"),
    "test": ("raw_eeg_test.npy",),
}
_TARGET_CODE = 99999
_AUTHORS_SEED = 20200220


class RawFiles(Source):
    """A subject's folder of sessions.

    Args:
        keep: The most repetitions of an image to keep in a session, for each split.
    """

    layout = "raw"
    default_whitening = "mvnn"
    default_rate = 250.0
    continuous = True

    def __init__(
        self,
        folder: Path,
        images: ThingsImages,
        sessions: list[str],
        keep: tuple[int, int] | None,
    ) -> None:
        self.folder = folder
        self.images = images
        self.sessions = sessions
        self.keep = dict(zip(SPLITS, keep or (None, None), strict=True))

    @classmethod
    def subject_at(cls, path: Path) -> Subject | None:
        subject = subject_in(path)
        return subject if subject is not None and any(path.glob("ses-*/raw_eeg_*.npy")) else None

    @staticmethod
    def expected_sessions(folders: list[Path]) -> list[str]:
        """Every session from the lowest number to the highest that any subject has."""
        names = (path.name for folder in folders for path in folder.glob("ses-*"))
        numbers = [int(name[4:]) for name in names if re.fullmatch(r"ses-\d\d", name)] or [1]
        return [f"ses-{number:02d}" for number in range(min(numbers), max(numbers) + 1)]

    @property
    def files(self) -> list[Path]:
        return [self._file(session, split) for session in self.sessions for split in SPLITS]

    def settings(self) -> Any:
        return [self.keep, *(self._order(split) for split in SPLITS)]

    def read(self, session: str, split: Split, span: Span) -> list[Trials]:
        path = self._file(session, split)
        stored = read_pickled_dict(path, ("raw_eeg_data", "ch_names", "sfreq"))
        with reading(path, "raw THINGS-EEG2"):
            recording, rate = np.asarray(stored["raw_eeg_data"]), float(stored["sfreq"])
            names = [str(name) for name in stored["ch_names"]]
            if recording.ndim != 2 or len(recording) != len(names) or "stim" not in names:
                raise UserError(
                    f"{path} should hold channels x samples with a stim channel, but has the shape "
                    f"{recording.shape} and {len(names)} channel names."
                )
            stim = recording[names.index("stim")]
            if not (np.isfinite(stim).all() and (stim >= 0).all() and (stim % 1 == 0).all()):
                raise UserError(f"{path}: its stim channel holds values that are no event codes.")
        # A pulse that lasts several samples is one event.
        onsets = np.flatnonzero((stim != 0) & (np.diff(stim, prepend=0) != 0))
        offsets = np.arange(round(span[0] * rate), round(span[1] * rate) + 1)
        is_image = stim[onsets] != _TARGET_CODE
        fits = (onsets + offsets[0] >= 0) & (onsets + offsets[-1] < len(stim))
        usable = onsets[is_image & fits]
        kept = usable[_choose_repetitions(stim[usable], self.keep[split])]
        ids, note = self._ids(np.unique(stim[onsets[is_image]]).astype(int).tolist(), split, path)

        picks = in_standard_order([i for i, name in enumerate(names) if name != "stim"], names)

        def read(piece: slice) -> np.ndarray:
            starts = kept[piece] + offsets[0]
            return np.stack([recording[picks, start : start + len(offsets)] for start in starts])

        dropped = {
            "target": int((~is_image).sum()),
            "beyond the recording": int((is_image & ~fits).sum()),
            "surplus repetition": len(usable) - len(kept),
        }
        caveats = [] if self._order(split) else [NO_CONCEPT_NAMES]
        if len(self.sessions) < 4:
            caveats.append(f"Only {len(self.sessions)} of the data set's 4 sessions are there.")
        images = [ids[code] for code in stim[kept].astype(int)]
        shown = {image: concept_of(image) for image in ids.values()}
        channels = [names[pick] for pick in picks]
        times = offsets / rate
        return [Trials(path, images, shown, channels, times, read, [], dropped, [note], caveats)]

    def _file(self, session: str, split: Split) -> Path:
        paths = [self.folder / session / name for name in _FILE_NAMES[split]]
        return next((path for path in paths if path.is_file()), paths[0])

    def _order(self, split: Split) -> tuple[str, list[str]] | None:
        """The list that event codes count through, and its description."""
        order = next(iter(self.images.orders(split).items()), None)
        if order and order[0] == BY_LISTING and not _is_regular(order[1]):
            raise UserError(
                f"{self.images.folders[split]} has gaps or extra files, so event codes cannot be "
                f"counted through it.\nPut {METADATA} in {self.images.home}."
            )
        return order

    def _ids(self, codes: list[int], split: Split, path: Path) -> tuple[dict[int, str], str]:
        order = self._order(split)
        if order is None:
            note = f"Neither images nor {METADATA} were found: images are numbered by event code."
            return {code: self.images.numbered(split, code - 1) for code in codes}, note
        description, ids = order
        if codes and codes[-1] > len(ids):
            raise UserError(
                f"{path} has the event code {codes[-1]}, but there are only {len(ids):,} {split} "
                f"images in {description}.\nRestore the missing images or {METADATA}."
            )
        return {code: ids[code - 1] for code in codes}, f"Event codes follow {description}."


def _choose_repetitions(codes: np.ndarray, keep: int | None) -> np.ndarray:
    """Positions in `codes`, image by image, of the repetitions that the authors keep."""
    order = np.argsort(codes, kind="stable")
    if keep is None:
        return order
    groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    draws = {
        size: np.random.RandomState(_AUTHORS_SEED).permutation(size)[:keep]
        for size in set(map(len, groups))
    }
    return np.concatenate([group[draws[len(group)]] for group in groups])


def _is_regular(ids: list[str]) -> bool:
    """Whether the folders are equally full, and any numbers on them count up from 1."""
    sizes = Counter(image.split("/")[0] for image in ids)
    return len(set(sizes.values())) == 1 and all(
        int(folder[:5]) == position
        for position, folder in enumerate(sizes, start=1)
        if re.match(r"\d{5}_", folder)
    )
