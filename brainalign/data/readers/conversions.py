"""What a file is that cannot be read as it stands, and the few lines that convert it."""

from pathlib import Path

_FROM_ARRAY = (
    "epochs = brainalign.epochs_from_array(signals, pd.read_csv('trials.csv'), rate=HZ, start=S)",
    "epochs.save('sub-01-epo.fif')",
)
_FROM_SAMPLES = (
    "mne.io.RawArray(signals, mne.create_info(NAMES, HZ, 'eeg')).save('sub-01_raw.fif')",
)
_TRIALS, _SAMPLES = "  # (trials, channels, samples)", "  # (channels, samples)"
# By suffix: what the file is, a line that reads it, and those that save it.
_KINDS = {
    ".mat": ("MATLAB's arrays", "pymatreader.read_mat({})['NAME']" + _TRIALS, _FROM_ARRAY),
    ".npy": ("a NumPy array", "np.load({})" + _TRIALS, _FROM_ARRAY),
    ".npz": ("NumPy's arrays", "np.load({})['NAME']" + _TRIALS, _FROM_ARRAY),
    ".h5": ("HDF5 arrays", "h5py.File({})['NAME'][:]" + _TRIALS, _FROM_ARRAY),
    ".xdf": (
        "Lab Streaming Layer streams",
        "pyxdf.load_xdf({})[0][STREAM]['time_series'].T",
        _FROM_SAMPLES,
    ),
    ".nwb": (
        "Neurodata Without Borders",
        "pynwb.read_nwb({}).acquisition['NAME'].data[:].T",
        _FROM_SAMPLES,
    ),
    ".csv": ("a table", "pd.read_csv({})[NAMES].to_numpy().T" + _SAMPLES, _FROM_SAMPLES),
    ".tsv": ("a table", "pd.read_table({})[NAMES].to_numpy().T" + _SAMPLES, _FROM_SAMPLES),
    ".txt": ("text", "np.loadtxt({}).T" + _SAMPLES, _FROM_SAMPLES),
}
CONVERTIBLE = tuple(_KINDS)


def what_it_is(path: Path) -> str | None:
    kind = _KINDS.get(path.suffix.lower())
    return kind[0] if kind else None


def how_to_convert(path: Path) -> str:
    """Give the lines of Python that turn a file of one of the `CONVERTIBLE` kinds into MNE's."""
    _, reads, saves = _KINDS[path.suffix.lower()]
    lines = f"signals = {reads.format(repr(path.name))}", *saves
    return f"If {path.name} holds the signals, convert it like this:\n  " + "\n  ".join(lines)
