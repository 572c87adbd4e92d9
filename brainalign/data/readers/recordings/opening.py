"""Open a continuous recording with MNE, and say what its complaints mean."""

import re
from pathlib import Path
from typing import Any

from brainalign.data.readers.epochs import reading_with_mne
from brainalign.errors import UserError

_INSTALL = "needs another package to be read.\nInstall it: pip install "
_COMPLAINTS = {
    "Internal Active Shielding": (
        "was recorded with active shielding, which distorts it.\nRun MaxFilter, or "
        "mne.preprocessing.maxwell_filter, and give its output."
    ),
    "mffpy": f"{_INSTALL}mffpy",
    "HDF reader|pymatreader": f"{_INSTALL}pymatreader",
    "number of trials is": (
        "holds EEGLAB epochs.\nRead them with mne.read_epochs_eeglab, give them metadata, and "
        "save them as sub-01-epo.fif."
    ),
}


def open_raw(path: Path) -> Any:
    import mne

    with reading_with_mne(path, "a recording"):
        try:
            return mne.io.read_raw(path, preload=False)
        except Exception as error:
            if meaning := _meaning(error, path):
                raise UserError(f"{path} {meaning}") from error
            raise


def has_pauses(path: Path) -> bool:
    """Whether an EDF+ or BDF+ file leaves out stretches of time, which MNE closes up unsaid."""
    if path.suffix.lower() not in (".edf", ".bdf") or not path.is_file():
        return False
    with path.open("rb") as file:
        if file.read(197)[193:] != b"DF+D":
            return False
    import edfio

    with reading_with_mne(path, "a recording"):
        read = edfio.read_edf if path.suffix.lower() == ".edf" else edfio.read_bdf
        return not read(path).is_continuous


def _meaning(error: Exception, path: Path) -> str | None:
    if isinstance(error, FileNotFoundError) and path.suffix.lower() == ".vhdr" and path.is_file():
        name = Path(error.filename or str(error)).name
        return (
            f"names a file that is not there: {name}.\nRestore it. If it was renamed, mend "
            "DataFile= and MarkerFile= in this header, which is plain text."
        )
    return next((said for words, said in _COMPLAINTS.items() if re.search(words, str(error))), None)
