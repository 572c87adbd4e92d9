"""Whatever is given to `decode`, as trials."""

from collections import Counter
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brainalign._utils.files import absolute
from brainalign.config.effects import Effect, options_with
from brainalign.data import Recordings
from brainalign.data.names import concept_name, image_id, subject_id
from brainalign.data.preprocessing.filtering import Filter
from brainalign.data.preprocessing.fitted import Preprocessing
from brainalign.data.readers.epochs import data_kinds, provenance_of
from brainalign.data.readers.recordings.entities import subject_of
from brainalign.data.readers.recordings.finding import DataFile
from brainalign.data.readers.recordings.loading import (
    numbered,
    open_file,
    table_at,
    table_of,
    trial_file,
)
from brainalign.data.readers.recordings.options import Reading
from brainalign.data.readers.recordings.trial_files import ContinuousFile
from brainalign.data.readers.recordings.trial_table import TrialTable
from brainalign.data.readers.source import Provenance, Trials
from brainalign.data.trials import ONE_SESSION
from brainalign.decoding.matching import filter_for, span_for
from brainalign.errors import UserError, suggestion
from brainalign.spec import Subject

# A subject's or a session's folder is no further above its files than this.
_LEVELS = 3

READING_OPTIONS = options_with(Effect.FINDING_TRIALS, Recordings)


@dataclass(frozen=True)
class SignalOptions:
    """The options of `Decoder.rank`, `embed_brain` and `calibrate`.

    Attributes:
        subject: Default: from the file's name, else the model's only subject.
        session: Default: from the file's name or the metadata, else the subject's only session.
        scale: The factor that brings the signals to the training's unit. With 1, you vouch for
            their size and level.
        averaged: How many trials each epoch is the mean of. Default: 1, or an Evoked's `nave`.
        cleaned: Whether they are filtered, referenced and baselined as in training, whatever
            their file says.
        preprocessed: Whether they are whitened already. Default: as the training files were.
        events: For `mne.io.Raw`: MNE's events, or a table of trials. Default: its annotations.
        reading: For a recording: any of `READING_OPTIONS`. Default: as in training.
    """

    subject: Subject | None = None
    session: str | int | None = None
    scale: float | None = None
    averaged: int | None = None
    cleaned: bool = False
    preprocessed: bool | None = None
    events: Any = None
    reading: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.scale is not None and not 0 < self.scale < float("inf"):
            raise UserError(f"--scale must be a number above 0, not {self.scale}.")
        if self.averaged is not None and not (
            isinstance(self.averaged, Integral) and self.averaged > 0
        ):
            raise UserError(f"--averaged must be a whole number from 1 up, not {self.averaged!r}.")
        for name in self.reading or {}:
            if name not in READING_OPTIONS:
                raise UserError(
                    f"reading has no option {name}. {suggestion(name, READING_OPTIONS)}"
                )


@dataclass(frozen=True)
class Given:
    """Trials to decode, numbered from 0.

    Attributes:
        trials: The trials that could be cut. Their `images` serve only to name them in messages.
        sessions: By number, the session that the file names.
        table: By number, what the file says about them.
        true_images: By number, the id of the image that was shown, or nothing.
        true_concepts: By number, its concept, if a column names that.
        is_cut: Whether they came as epochs.
        n_averaged: How many trials each is the mean of.
        left_out: The counts of a recording's events that are no trials, by reason.
    """

    trials: Trials
    sessions: list[str]
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    true_images: list[str] | None = None
    true_concepts: list[str] | None = None
    is_cut: bool = True
    n_averaged: int = 1
    left_out: Counter[str] = field(default_factory=Counter)


def file_of(signals: Any, subject: Subject | None, trained: dict[str, Any]) -> DataFile:
    """Find the file that the signals came from. `trained` are the training's data options."""
    name = signals if isinstance(signals, str | Path) else getattr(signals, "filename", None)
    name = name or next(iter(getattr(signals, "filenames", ())), None)
    named = None if subject is None else subject_id(subject)
    if not name:
        return DataFile(Path("The input"), named)
    # A link's own name counts, since data sets under git-annex name their files by checksum.
    path = absolute(Path(name).parent) / Path(name).name
    root = path.parents[min(_LEVELS, len(path.parents) - 1)]
    if named is None:
        named = subject_of(path, root, trained.get("subject_pattern"))
    return DataFile.at(path, root, named)


def read_signals(
    signals: Any,
    file: DataFile,
    steps: Preprocessing,
    trained: dict[str, Any],
    options: SignalOptions,
    scratch: Path,
) -> Given:
    import mne

    if is_path := isinstance(signals, str | Path):
        signals = open_file(file, _reading(trained, options, steps, not file.is_epochs))
    is_raw = isinstance(signals, mne.io.BaseRaw)
    if not is_raw and (options.events is not None or set(options.reading or ()) - {"columns"}):
        raise UserError("Epochs need no events, and no options on how to find them. Drop those.")
    if isinstance(signals, mne.Evoked):
        return _from_evoked(signals, file)
    if not (is_raw or isinstance(signals, mne.BaseEpochs)):
        return _from_array(signals, file, steps, options)
    reading = _reading(trained, options, steps, is_raw)
    if is_raw:
        table, reading = _events(signals, file, reading, options.events, is_path)
    else:
        table = None
        if not signals.preload:
            signals.drop_bad(verbose="error")
        if not len(signals):
            raise UserError(f"{file.path}: there are no epochs.")
    source = trial_file(file, signals, table, reading, labelled=False)
    for doubt in source.doubts:
        raise UserError("\n".join(doubt))
    notes = list(source.notes)
    if isinstance(source, ContinuousFile) and not (options.cleaned or options.preprocessed):
        band, notch = filter_for(steps, provenance_of(signals.info))
        if band or notch:
            source.clean(Filter(band, notch, source.rate, file.path), scratch)
            notes.append("The recording was filtered as in training.")
    if isinstance(source, ContinuousFile) and steps.treatment.resampling == "exact":
        source.prepare_for_rate(steps.treatment.rate or source.rate)
    names = pd.Series(_names(len(source.rows)), dtype=object)
    trials = source.trials(names, np.arange(len(names)), span_for(steps))
    trials = replace(trials, notes=notes + trials.notes)
    true_images = None
    if source.table.has("image") or "image" in (options.reading or {}).get("columns", {}):
        true_images = [
            path and image_id(path) for path in source.table.values("image")[source.rows]
        ]
    concepts = None
    if source.table.has("concept"):
        concepts = list(map(concept_name, source.table.values("concept")[source.rows]))
    rows = source.table.rows.loc[source.rows].reset_index(drop=True)
    given = Given(trials, source.sessions(), rows, true_images, concepts)
    return replace(given, is_cut=False, left_out=source.entries.left_out) if is_raw else given


def _reading(
    trained: dict[str, Any], options: SignalOptions, steps: Preprocessing, is_raw: bool
) -> Reading:
    asked: dict[str, Any] = {
        name: trained[name] for name in READING_OPTIONS if trained.get(name) is not None
    }
    asked |= options.reading or {}
    roles = ("image", "concept", *("onset", "code") * is_raw)
    columns = {role: name for role, name in (asked.get("columns") or {}).items() if role in roles}
    needed = [*steps.channels, *(steps.recorded.kinds if steps.recorded else ())]
    exclude = "auto" if trained.get("exclude", "auto") == "auto" and steps.recorded else None
    asked = (asked if is_raw else {}) | {"columns": columns, "exclude": exclude, "channels": needed}
    provenance = steps.recorded and steps.recorded.provenance
    return Reading(**asked, compensation=provenance.compensation if provenance else None)


def _events(
    raw: Any, file: DataFile, reading: Reading, events: Any, is_path: bool
) -> tuple[TrialTable | None, Reading]:
    """Return a recording's table, if it has one, and how to read it."""
    kept = {name: getattr(reading, name) for name in ("exclude", "channels", "compensation")}
    plain = Reading(**kept, onsets_from="file")
    if isinstance(events, str | Path):
        return table_at(absolute(events), file, reading), reading
    if isinstance(events, pd.DataFrame):
        return numbered(events, file, reading), reading
    if events is not None:
        if np.ndim(events) != 2 or np.shape(events)[1] != 3:
            raise UserError("events must be MNE's array (n, 3), a table of trials, or its path.")
        onsets = (np.asarray(events)[:, 0] - raw.first_samp) / raw.info["sfreq"]
        return numbered(pd.DataFrame({"onset": onsets}), file, plain), plain
    table = table_of(file, reading, file.path.parent) if is_path else None
    if table or reading.trials_from != "table":
        return table, reading
    if not is_path:
        return None, replace(plain, trials_from="annotations")
    raise UserError(
        f"{file.path} has no table of trials.\nName it with --data.table, or take the onsets from "
        "the recording with --data.trials_from."
    )


def _from_evoked(evoked: Any, file: DataFile) -> Given:
    kinds = data_kinds(evoked.info)
    signals = evoked.data[None, [name in kinds for name in evoked.ch_names]]
    trials = _as_trials(signals, file, kinds, evoked.times, evoked.info["sfreq"])
    bad = [name for name in kinds if name in evoked.info["bads"]]
    trials = replace(
        trials, bad_channels=bad, provenance=provenance_of(evoked.info, evoked.baseline)
    )
    return Given(trials, [file.session or ONE_SESSION], n_averaged=max(1, evoked.nave))


def _from_array(array: Any, file: DataFile, steps: Preprocessing, options: SignalOptions) -> Given:
    """An array has no names or times, so it must have those of training."""
    recorded = steps.recorded
    if recorded and not options.preprocessed:
        kinds, rate = recorded.kinds, recorded.rate
        times = recorded.start + np.arange(recorded.n_samples) / rate
    else:
        kinds, times, rate = dict.fromkeys(steps.channels, "eeg"), np.array(steps.times), None
    try:
        signals = np.asarray(array, float)
    except (TypeError, ValueError):
        signals = np.empty(0)
    if len(times) == 1 and signals.shape[-1:] == (len(kinds),) and signals.ndim < 3:
        signals = signals.reshape(-1, len(kinds), 1)
    signals = signals[None] if signals.ndim == 2 else signals
    if signals.shape[1:] != (len(kinds), len(times)) or not len(signals):
        raise UserError(
            f"The signals must be MNE's Epochs, Evoked or Raw, a file's path, or an array (trials, "
            f"{len(kinds)}, {len(times)}) with `decoder.channels` from {times[0]:g} to "
            f"{times[-1]:g} s. This is a {type(array).__name__} of shape {signals.shape}.\n"
            "For other channels or times, make an mne.EpochsArray."
        )
    trials = _as_trials(signals, file, kinds, times, rate)
    if steps.treatment.filter:
        trials = replace(trials, provenance=Provenance(0, trials.rate / 2, None, False))
    return Given(trials, [ONE_SESSION] * len(signals))


def _as_trials(
    signals: np.ndarray,
    file: DataFile,
    kinds: dict[str, str],
    times: np.ndarray,
    rate: float | None,
) -> Trials:
    names, numbers = _names(len(signals)), np.arange(len(signals))
    trials = Trials(file.path, names, numbers, [*kinds], times, signals.__getitem__)
    return replace(trials, kinds=[*kinds.values()], sfreq=rate)


def _names(count: int) -> list[str]:
    return [f"trial {number}" for number in range(count)]
