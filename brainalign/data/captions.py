"""The sentence that a text view makes of each image."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from brainalign.data.names import image_id
from brainalign.data.readers.tables import SUFFIXES, cells, read_table, text_column, tidy_columns
from brainalign.errors import UserError, listing
from brainalign.vision import Text

CAPTIONS = "captions"
_COLUMNS = ("image", "caption")


def sentences_of(view: Text, concepts: Mapping[str, str], folders: Sequence[Path]) -> list[str]:
    """`concepts` gives each image's. A table of captions is looked for in `folders`."""
    words = {}
    if "concept" in view.blanks:
        words["concept"] = _concept_names(concepts)
    if "caption" in view.blanks:
        words["caption"] = _captions(view.captions or _table_in(folders), list(concepts))
    rows = zip(*words.values(), strict=True)
    return [view.sentence(**dict(zip(words, row, strict=True))) for row in rows]


def _concept_names(concepts: Mapping[str, str]) -> list[str]:
    for image, concept in concepts.items():
        if concept == image or re.fullmatch(r"(train|test)_\d{5}", concept):
            raise UserError(
                f"Text: the concept of {image} has no name to put in a sentence.\nKeep each "
                "concept's images in a folder of its name, add a column `concept`, or use captions."
            )
    return [concept.replace("_", " ") for concept in concepts.values()]


def _table_in(folders: Sequence[Path]) -> Path:
    for folder in folders:
        found = [path for end in SUFFIXES if (path := folder / f"{CAPTIONS}{end}").is_file()]
        if len(found) > 1:
            raise UserError(f"Text: there are several tables of captions: {listing(found)}.")
        if found:
            return found[0]
    raise UserError(
        f"Text: there is no {CAPTIONS}.csv in {listing(dict.fromkeys(folders))}.\nPut one there "
        "with the columns image and caption, or name it as the view's captions."
    )


def _captions(path: Path, images: Sequence[str]) -> list[str]:
    table = tidy_columns(read_table(path, _COLUMNS), path, _COLUMNS)
    named: dict[str, set[str]] = {}
    ids = text_column(table, "image", path).map(image_id)
    for image, caption in zip(ids, cells(table, "caption", path), strict=True):
        named.setdefault(image, set()).update(filter(None, [" ".join(caption.split())]))
    # Either side may name an image without its folder, as long as that is unambiguous.
    ours, theirs = (Counter(map(_file_name, side)) for side in (images, named))
    by_name = {_file_name(image): image for image in named}
    found = []
    for image in images:
        name = _file_name(image)
        is_bare = ours[name] == theirs[name] == 1 and name in (image, by_name[name])
        found.append(named.get(by_name[name] if is_bare else image, set()))
    for fault, has_it in ("no", lambda n: n == 0), ("more than one", lambda n: n > 1):
        if wrong := [image for image, each in zip(images, found, strict=True) if has_it(len(each))]:
            raise UserError(
                f"{path} has {fault} caption for {len(wrong):,} images: {listing(wrong, limit=3)}."
            )
    return [next(iter(each)) for each in found]


def _file_name(image: str) -> str:
    return image.rpartition("/")[2]
