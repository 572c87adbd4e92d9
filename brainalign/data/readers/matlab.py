"""What MNE leaves unread in EEGLAB's and FieldTrip's files, which are MATLAB's."""

import re
import warnings
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from brainalign.data.readers.conversions import how_to_convert
from brainalign.data.readers.epochs import reading_with_mne
from brainalign.errors import UserError

# Types that EEGLAB's users give to electrodes on the scalp, and the lack of a type.
_ON_SCALP = re.compile(r"(eeg.*|scalp|ref.*|data|unknown|n/?a|\d*)", re.IGNORECASE)


def holds_eeglab_epochs(path: Path) -> bool:
    """Tell whether a `.set` file holds trials. Any damage shows when it is opened."""
    with suppress(Exception):
        return int(_eeglab_header(path, path.stat().st_mtime_ns)["trials"]) > 1
    return False


def holds_a_structure(path: Path) -> bool:
    """Tell whether a `.mat` file may be FieldTrip's, without reading its signals."""
    with suppress(Exception):
        return bool(_structures_in(path))
    return False


def with_eeglab_types(signals: Any, path: Path) -> Any:
    """Make `misc` of the channels whose type MNE does not know and takes for EEG, such as EYE."""
    places = _eeglab_header(path, path.stat().st_mtime_ns).get("chanlocs")
    types = places.get("type", []) if isinstance(places, dict) else []
    typed = zip(signals.ch_names, signals.get_channel_types(), types, strict=False)
    others = [
        name
        for name, kind, said in (typed if isinstance(types, list) else ())
        if kind == "eeg" and isinstance(said, str) and not _ON_SCALP.fullmatch(said.strip())
    ]
    return signals.set_channel_types(dict.fromkeys(others, "misc"), on_unit_change="ignore")


def eeglab_epochs(path: Path) -> Any:
    import mne

    with reading_with_mne(path, "EEGLAB's epochs"):
        epochs = with_eeglab_types(mne.read_epochs_eeglab(path), path)
        if any("/" in name for name in epochs.event_id):
            _name_by_own_events(epochs, _eeglab_header(path, path.stat().st_mtime_ns)["epoch"])
        return epochs


def _name_by_own_events(epochs: Any, listed: dict[str, list[Any]]) -> None:
    """Name each epoch after its event at time 0, where MNE joins the names of all that it holds."""
    names = []
    for types, latencies in zip(listed["eventtype"], listed["eventlatency"], strict=True):
        distances = np.abs(np.array(latencies, float).ravel())
        own = np.array(types, object).ravel()[distances == distances.min()]
        names.append("/".join(f"{one:g}" if isinstance(one, float) else str(one) for one in own))
    epochs.event_id = {name: number for number, name in enumerate(dict.fromkeys(names), 1)}
    epochs.events[:, 2] = [epochs.event_id[name] for name in names]


def fieldtrip_epochs(path: Path) -> Any:
    """Read FieldTrip's trials. The columns of its `trialinfo` become trialinfo_1 and so on."""
    import mne
    from pymatreader import read_mat

    with reading_with_mne(path, "FieldTrip's epochs"):
        content = read_mat(path, _structures_in(path), ignore_fields=["previous"])
        names = [name for name in _structures_in(path) if _is_fieldtrip(content.get(name))]
        if len(names) != 1 or not isinstance(trials := content[names[0]]["trial"], list):
            raise UserError(
                f"{path} does not hold one FieldTrip structure with several trials. If it is no "
                f"recording, name it in --data.ignore.\n{how_to_convert(path)}"
            )
        axes = {(len(times), round(float(times[0]), 6)) for times in content[names[0]]["time"]}
        if len(axes) > 1:
            raise UserError(
                f"{path} has trials of different lengths or starts.\nCut them alike with "
                "ft_redefinetrial or ft_selectdata."
            )
        if "fsample" not in content[names[0]]:
            raise UserError(f"{path} lacks its sampling rate.\nSet {names[0]}.fsample in MATLAB.")
        epochs = mne.read_epochs_fieldtrip(path, None, names[0])
        if np.shape(spans := content[names[0]].get("sampleinfo")) == (len(trials), 2):
            # The trials may have been sorted, and only this tells their order of showing.
            epochs.selection = epochs.events[:, 0] = spans[:, 0].argsort(kind="stable").argsort()
        if epochs.metadata is not None and len(epochs.metadata) == len(trials):
            epochs.metadata = epochs.metadata.rename(columns=lambda at: f"trialinfo_{int(at) + 1}")
        # Without the sensors' places MNE gives no channel a type. Their names are checked later.
        if not {"elec", "grad"} & content[names[0]].keys():
            untyped = np.array(epochs.ch_names)[np.array(epochs.get_channel_types()) == "misc"]
            epochs.set_channel_types(dict.fromkeys(untyped, "eeg"), on_unit_change="ignore")
        return epochs


def _is_fieldtrip(value: Any) -> bool:
    return isinstance(value, dict) and {"trial", "time", "label"} <= value.keys()


def _structures_in(path: Path) -> list[str]:
    import h5py
    from scipy.io import whosmat

    if not h5py.is_hdf5(path):
        return [name for name, _, kind in whosmat(path) if kind == "struct"]
    with h5py.File(path) as file:
        return [name for name in file if file[name].attrs.get("MATLAB_class") == b"struct"]


@lru_cache(maxsize=256)
def _eeglab_header(path: Path, modified: int) -> dict[str, Any]:
    """Read `trials`, `chanlocs` and `epoch`, which older files hold in a structure named EEG."""
    from pymatreader import read_mat

    with warnings.catch_warnings(action="ignore"):
        content = read_mat(path, ["trials", "chanlocs", "epoch", "EEG"], ignore_fields=["data"])
    fields = content.get("EEG", content)
    return {name: fields.get(name) for name in ("trials", "chanlocs", "epoch")}
