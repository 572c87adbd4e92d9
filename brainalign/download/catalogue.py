"""Where the public data sets' files are, and what they should be."""

import csv
from dataclasses import dataclass
from pathlib import Path

from brainalign.errors import UserError, listing

GB = 10**9
N_SUBJECTS = {"things-eeg2": 10, "things-meg": 4, "things-eeg1": 50, "alljoined": 20}
IMAGE_TERMS = (
    "The THINGS images (Hebart et al. 2019) are for research only and may not be redistributed.\n"
    "Their full terms are at https://osf.io/jum2f/."
)

TERMS = {
    "things-eeg1": "THINGS-EEG1 (Grootswagers et al. 2022) is in the public domain, under CC0.",
    "alljoined": (
        "Alljoined-1.6M (Xu et al. 2025) is for non-commercial use only. Its copies are marked "
        "CC BY-NC-SA 4.0 or CC BY-NC-ND.\nIts full terms are at "
        "https://huggingface.co/datasets/Alljoined/Alljoined-1.6M."
    ),
}
_ALLJOINED = ("Alljoined/Alljoined-1.6M", "main")
HUB_REPOSITORY = "Haitao999/things-eeg"
HUB_REVISION = "944f0d50e37e125eb6b7b98d14a41571c9ed0ef7"
_OSF = "https://osf.io/download/{}/"
_NEMAR = "https://data.nemar.org/nm000232/v1.1.1/{}"
_OPENNEURO = "https://s3.amazonaws.com/openneuro.org/ds004212/{}"
_OPENNEURO_EEG1 = "https://s3.amazonaws.com/openneuro.org/ds003825/{}"
# The second is reported to answer scripts with an empty page.
_FIGSHARE = (
    "https://ndownloader.figshare.com/files/{}",
    "https://plus.figshare.com/ndownloader/files/{}",
)
_RAW_MIRROR = "https://files.osf.io/v1/resources/crxs4/providers/googledrive/sub-{:02d}.zip"
_RAW_IDS = (
    *(33244238, 33247340, 33247355, 33247361, 33247376),
    *(34404491, 33247622, 33247652, 38916017, 33247694),
)


@dataclass(frozen=True)
class Item:
    """One file to fetch.

    Attributes:
        target: Its path under the root. For an archive, the folder that it becomes.
        urls: Its address, then its mirrors. With none, it is in the Hugging Face repository.
        size: Bytes. An estimate where no checksum is published.
        sha256: The published checksum.
        archive: Whether it is a zip file to unpack.
        images: Whether the images' terms apply to it.
        locked: Whether unpacking it needs the user's password.
        restricted: Whether the data set's own terms must be accepted for it.
        hub: The repository and the revision, if it has no address.
    """

    target: str
    urls: tuple[str, ...] = ()
    size: int = 0
    sha256: str | None = None
    archive: bool = False
    images: bool = False
    locked: bool = False
    restricted: bool = False
    hub: tuple[str, str] = (HUB_REPOSITORY, HUB_REVISION)

    @property
    def hub_file(self) -> str:
        return self.target + ".zip" * self.archive


def usual_subjects(dataset: str) -> list[int]:
    """Without those of THINGS-EEG1 whom its authors exclude."""
    excluded = (1, 6, 18, 23) if dataset == "things-eeg1" else ()
    return [subject for subject in range(1, N_SUBJECTS[dataset] + 1) if subject not in excluded]


def items_of(dataset: str, subjects: list[int], raw: bool) -> list[Item]:
    if unknown := [subject for subject in subjects if not 1 <= subject <= N_SUBJECTS[dataset]]:
        raise UserError(
            f"--subjects: there are subjects 1 to {N_SUBJECTS[dataset]}, not {listing(unknown)}."
        )
    if dataset == "things-eeg2":
        return _eeg_stimuli() + [item for subject in subjects for item in _eeg(subject, raw)]
    if raw:
        raise UserError("--raw is for things-eeg2. The others come in one form only.")
    if dataset == "alljoined":
        stimuli = Item("stimuli", archive=True, images=True, restricted=True, hub=_ALLJOINED)
        return [_eeg_stimuli()[0], stimuli, *(item for who in subjects for item in _alljoined(who))]
    images = Item("object_images", (_OSF.format("rdxy2"),), 5 * GB, None, True, True, locked=True)
    files_of = _meg if dataset == "things-meg" else _eeg1
    return [images, *(item for subject in subjects for item in files_of(subject))]


def _eeg1(subject: int) -> list[Item]:
    stem = f"sub-{subject:02d}/eeg/sub-{subject:02d}_task-rsvp"
    # The header comes last, so that a subject is not found before they are whole.
    sizes = {"events.tsv": 4 * 10**6, "eeg.eeg": 8 * GB // 10, "eeg.vmrk": 10**6, "eeg.vhdr": 10**4}
    return [
        Item(f"{stem}_{end}", (_OPENNEURO_EEG1.format(f"{stem}_{end}"),), size)
        for end, size in sizes.items()
    ]


def _alljoined(subject: int) -> list[Item]:
    arrays = (f"preprocessed_eeg_{split}_flat.npy" for split in ("test", "training"))
    return [
        Item(f"preprocessed_eeg/sub-{subject:02d}/{name}", restricted=True, hub=_ALLJOINED)
        for name in ("experiment_metadata_categories.parquet", *arrays)
    ]


def _eeg(subject: int, raw: bool) -> list[Item]:
    if raw:
        figshare = (url.format(_RAW_IDS[subject - 1]) for url in _FIGSHARE)
        urls = *figshare, _RAW_MIRROR.format(subject)
        return [Item(f"raw/sub-{subject:02d}", urls, 15 * GB, archive=True)]
    folder = f"Preprocessed_data_250Hz_whiten/sub-{subject:02d}"
    return [Item(f"{folder}/{split}.pt") for split in ("train", "test")]


def _eeg_stimuli() -> list[Item]:
    items = []
    for name, osf_id in {
        "image_metadata.npy": "qkgtf",
        "test_images.zip": "znu7b",
        "training_images.zip": "3v527",
    }.items():
        urls = _OSF.format(osf_id), _NEMAR.format(f"stimuli/{name}")
        zipped = name.endswith(".zip")
        size, sha256 = _published(f"stimuli/{name}")
        items.append(Item(name.removesuffix(".zip"), urls, size, sha256, zipped, images=zipped))
    return items


def _meg(subject: int) -> list[Item]:
    stem = f"derivatives/preprocessed/preprocessed_P{subject}-epo"
    # The first part comes last, so that a participant is not found before they are whole.
    parts = [f"{stem}{part}.fif" for part in ("-1", "-2", "-3", "")]
    return [
        Item(path, (_OPENNEURO.format(path),), *_published(path))
        for path in (f"sourcedata/sample_attributes_P{subject}.csv", *parts)
    ]


def _published(path: str) -> tuple[int, str]:
    with Path(__file__).with_name("checksums.tsv").open(encoding="utf-8") as file:
        row = next(row for row in csv.DictReader(file, delimiter="\t") if row["file"] == path)
    return int(row["bytes"]), row["sha256"]
