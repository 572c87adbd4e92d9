"""Open a lab's file with the right one of MNE's readers, and say what its complaints mean."""

import re
from pathlib import Path
from typing import Any

from brainalign.data.readers import matlab
from brainalign.data.readers.epochs import open_fif_epochs, reading_with_mne
from brainalign.errors import DAMAGED, UserError

_COMPLAINTS = {
    "Internal Active Shielding": (
        "was recorded with active shielding, which distorts it.\nRun MaxFilter, or "
        "mne.preprocessing.maxwell_filter, and give its output."
    ),
    "data_format": (
        "does not say whether its samples have 16 or 32 bits.\nGive --data.sample_bits 16 or 32. "
        "Neuroscan's SynAmps 2 and later write 32-bit samples."
    ),
}
# The packages that some of MNE's readers import only when they are used.
_PACKAGES = re.compile(r"\b(mffpy|curryreader|antio|pymef|neo|defusedxml)\b")
_EDF = (".edf", ".bdf")


def open_epochs(path: Path) -> Any:
    """Open MNE's, EEGLAB's or FieldTrip's epochs."""
    if path.suffix.lower() == ".set":
        return matlab.eeglab_epochs(path)
    return (matlab.fieldtrip_epochs if path.suffix.lower() == ".mat" else open_fif_epochs)(path)


def open_raw(path: Path, sample_bits: int | None = None) -> Any:
    """Open a continuous recording. Only Neuroscan's files may need their `sample_bits`."""
    with reading_with_mne(path, "a recording"):
        try:
            raw = _read_raw(path, sample_bits)
        except Exception as error:
            if meaning := _meaning(error, path):
                raise UserError(f"{path} {meaning}") from error
            raise
        if path.suffix.lower() in _EDF:
            _check_whole(raw, path)
        return matlab.with_eeglab_types(raw, path) if path.suffix.lower() == ".set" else raw


def has_pauses(path: Path) -> bool:
    """Tell whether an EDF+ or BDF+ file leaves out stretches of time, which MNE closes up."""
    if path.suffix.lower() not in _EDF or start_of(path)[193:197] != b"DF+D":
        return False
    import edfio

    with reading_with_mne(path, "a recording"):
        read = edfio.read_edf if path.suffix.lower() == ".edf" else edfio.read_bdf
        return not read(path).is_continuous


def is_segmented(path: Path) -> bool:
    """Tell whether a BrainVision header is that of epochs which were joined end to end."""
    is_header = path.suffix.lower() in (".vhdr", ".ahdr")
    return is_header and bool(re.search(rb"(?im)^SegmentationType=MARKERBASED", start_of(path)))


def start_of(path: Path) -> bytes:
    """Read a file's header, or nothing if it is no file."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(4096)


def _read_raw(path: Path, sample_bits: int | None) -> Any:
    """Choose the reader where formats share a suffix, since `read_raw` would hide its error."""
    from mne import io

    suffix = path.suffix.lower()
    if suffix == ".cnt" and start_of(path)[:4] in (b"RIFF", b"RF64"):
        return io.read_raw_ant(path)
    if suffix == ".cnt":
        return io.read_raw_cnt(path, data_format=f"int{sample_bits}" if sample_bits else "auto")
    if suffix == ".bin":
        is_artemis = path.with_suffix(".txt").is_file()
        return (io.read_raw_artemis123 if is_artemis else io.read_raw_fil)(path)
    if suffix == ".raw":
        return io.read_raw_egi(path, events_as_annotations=True)
    return io.read_raw(path, preload=False)


def _check_whole(raw: Any, path: Path) -> None:
    """Refuse an EDF or BDF file that is shorter than it says. A count of -1 says nothing."""
    header = start_of(path).replace(b"\0", b" ")
    promised, found = int(header[236:244]) * float(header[244:252]), raw.n_times / raw.info["sfreq"]
    if promised > found + 1 / raw.info["sfreq"]:
        raise UserError(f"{path} holds {found:g} s, and its header says {promised:g}.\n{DAMAGED}")


def _meaning(error: Exception, path: Path) -> str | None:
    if isinstance(error, FileNotFoundError) and path.suffix.lower() == ".vhdr" and path.is_file():
        name = Path(error.filename or str(error)).name
        return (
            f"names a file that is not there: {name}.\nRestore it. If it was renamed, mend "
            "DataFile= and MarkerFile= in this header, which is plain text."
        )
    text = str(error).replace(str(path), "")
    if (package := _PACKAGES.search(text)) and isinstance(error, ImportError | RuntimeError):
        return f"needs another package to be read.\nInstall it: pip install {package[1]}"
    return next((said for words, said in _COMPLAINTS.items() if words in text), None)
