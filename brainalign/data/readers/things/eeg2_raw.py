"""The raw recordings of THINGS-EEG2: a continuous array for each session and split."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from brainalign._utils.pickles import read_pickled_dict
from brainalign.caveats import Caveat
from brainalign.data.names import concept_of, subject_in
from brainalign.data.preprocessing.channels import in_standard_order
from brainalign.data.readers.source import SIDES, Side, Source, Span, Trials
from brainalign.data.readers.things.eeg2_images import BY_LISTING, METADATA
from brainalign.data.readers.things.images import ThingsImages
from brainalign.data.trials import trials_in_file
from brainalign.errors import UserError, reading
from brainalign.spec import Subject

_FILE_NAMES = {
    "train": ("raw_eeg_training.npy", "raw_eeg_train.npy"),
    "test": ("raw_eeg_test.npy",),
}
_TARGET_CODE = 99999
_AUTHORS_SEED = 20200220
# Columns of the table: a trial's sample, and its place in the order in which the authors read them.
_SAMPLE, _DRAW = "_sample", "_draw"


class _Recording(NamedTuple):
    """One file's `signals` (channels, samples), with its stim channel among them."""

    signals: np.ndarray
    channels: list[str]
    rate: float


class RawFiles(Source):
    """A subject's folder of sessions.

    Args:
        keep: The most repetitions of an image to keep in a session, for each split.
    """

    layout = "raw"
    default_whitening = "mvnn"
    default_rate = 250.0
    continuous = True
    lists_slowly = True
    keeps_sessions_apart = True
    keeps_test_images_apart = True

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
        self.keep = dict(zip(SIDES, keep or (None, None), strict=True))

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
        return [self._file(session, split) for session in self.sessions for split in SIDES]

    def settings(self) -> Any:
        return [self.keep, *(self._order(split) for split in SIDES)]

    def trials(self) -> pd.DataFrame:
        tables = [self._trials_of(session, split) for session in self.sessions for split in SIDES]
        return pd.concat(tables, ignore_index=True)

    def read(self, file: str, trials: pd.DataFrame, span: Span) -> Trials:
        recording = _load(path := self.folder.parent / file)
        names, rate = recording.channels, recording.rate
        picks = in_standard_order([at for at, name in enumerate(names) if name != "stim"], names)
        offsets = np.arange(round(span[0] * rate), round(span[1] * rate) + 1)
        trials = trials.sort_values(_DRAW)
        starts = trials[_SAMPLE].to_numpy(int) + offsets[0]

        def read(piece: slice) -> np.ndarray:
            cut = [
                recording.signals[picks, start : start + len(offsets)] for start in starts[piece]
            ]
            return np.stack(cut)

        order = self._order("test" if path.name in _FILE_NAMES["test"] else "train")
        if order:
            note, caveats = f"Event codes follow {order[0]}.", []
        else:
            note = f"Neither images nor {METADATA} were found: images are numbered by event code."
            caveats = [Caveat("no_concept_names")]
        if len(self.sessions) < 4:
            caveats.append(Caveat("few_sessions", count=len(self.sessions)))
        whole = Trials(
            path,
            trials["image"].tolist(),
            trials.index.to_numpy(),
            [names[pick] for pick in picks],
            offsets / rate,
            read,
            notes=[note],
            caveats=caveats,
        )
        is_beyond = (starts < 0) | (starts + len(offsets) > recording.signals.shape[1])
        return whole.without(is_beyond, "beyond the recording") if is_beyond.any() else whole

    def _trials_of(self, session: str, split: Side) -> pd.DataFrame:
        recording = _load(path := self._file(session, split))
        stim = recording.signals[recording.channels.index("stim")]
        if not (np.isfinite(stim).all() and (stim >= 0).all() and (stim % 1 == 0).all()):
            raise UserError(f"{path}: its stim channel holds values that are no event codes.")
        # A pulse that lasts several samples is one event.
        samples = np.flatnonzero((stim != 0) & (np.diff(stim, prepend=0) != 0))
        codes = stim[samples].astype(int)
        with_image = np.flatnonzero(codes != _TARGET_CODE)
        ids = self._ids(np.unique(codes[with_image]).tolist(), split, path)
        concepts = {code: concept_of(image) for code, image in ids.items()}
        kept = with_image[_choose_repetitions(codes[with_image], self.keep[split])]
        dropped, draws = np.full(len(codes), "target", object), np.full(len(codes), -1)
        dropped[with_image] = "surplus repetition"
        dropped[kept], draws[kept] = "", np.arange(len(kept))
        columns = {
            "session": session,
            "order": np.arange(len(codes), dtype=float),
            "onset": samples / recording.rate,
            "concept": [concepts.get(code, "") for code in codes.tolist()],
            "split": np.where(codes == _TARGET_CODE, "", split).astype(object),
            "dropped": dropped,
            _SAMPLE: samples,
            _DRAW: draws,
        }
        name = path.relative_to(self.folder.parent).as_posix()
        return trials_in_file(name, [ids.get(code, "") for code in codes.tolist()], **columns)

    def _file(self, session: str, split: Side) -> Path:
        paths = [self.folder / session / name for name in _FILE_NAMES[split]]
        return next((path for path in paths if path.is_file()), paths[0])

    def _order(self, split: Side) -> tuple[str, list[str]] | None:
        """The list that event codes count through, and its description."""
        order = next(iter(self.images.orders(split).items()), None)
        if order and order[0] == BY_LISTING and not _is_regular(order[1]):
            raise UserError(
                f"{self.images.folders[split]} has gaps or extra files, so event codes cannot be "
                f"counted through it.\nPut {METADATA} in {self.images.home}."
            )
        return order

    def _ids(self, codes: list[int], split: Side, path: Path) -> dict[int, str]:
        """Map each event code to its image's id."""
        if (order := self._order(split)) is None:
            return {code: self.images.numbered(split, code - 1) for code in codes}
        description, ids = order
        if codes and codes[-1] > len(ids):
            raise UserError(
                f"{path} has the event code {codes[-1]}, but there are only {len(ids):,} {split} "
                f"images in {description}.\nRestore the missing images or {METADATA}."
            )
        return {code: ids[code - 1] for code in codes}


def _load(path: Path) -> _Recording:
    stored = read_pickled_dict(path, ("raw_eeg_data", "ch_names", "sfreq"))
    with reading(path, "raw THINGS-EEG2"):
        signals, names = np.asarray(stored["raw_eeg_data"]), list(map(str, stored["ch_names"]))
        if signals.ndim != 2 or len(signals) != len(names) or "stim" not in names:
            raise UserError(
                f"{path} should hold channels x samples with a stim channel, but has the shape "
                f"{signals.shape} and {len(names)} channel names."
            )
        return _Recording(signals, names, float(stored["sfreq"]))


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
    """Tell whether the folders are equally full, and any numbers on them count up from 1."""
    sizes = Counter(image.split("/")[0] for image in ids)
    return len(set(sizes.values())) == 1 and all(
        int(folder[:5]) == position
        for position, folder in enumerate(sizes, start=1)
        if re.match(r"\d{5}_", folder)
    )
