"""THINGS-MEG's table of trials, which alone says what each epoch shows."""

from pathlib import Path

import pandas as pd

from brainalign.data.names import portable_path
from brainalign.data.readers.tables import number_column, text_column, tidy_columns
from brainalign.errors import UserError, listing

_CATCH, _REPEATED_CONCEPT = "catch", "test concept in training"


def meg_image_id(path: str) -> str:
    """Copies differ in their folders, but a THINGS file name is unique and has its concept."""
    name = portable_path(path).name
    return f"{name.rpartition('_')[0]}/{name}"


def label_trials(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Each trial's `image`, `concept`, concept `number`, and `split` or reason to be dropped."""
    table = tidy_columns(table, path, ("trial_type", "image_path", "things_category_nr"))
    kinds = text_column(table, "trial_type", path).str.casefold()
    if unknown := sorted(set(kinds) - {"exp", "test", "catch"}):
        raise UserError(f"{path}: trial_type must be exp, test or catch, not {listing(unknown)}.")
    shows_image = table[kinds != "catch"]
    images = text_column(shows_image, "image_path", path).map(meg_image_id)
    labels = pd.DataFrame(index=table.index).assign(
        image=images,
        concept=images.map(lambda image: image.partition("/")[0].casefold()),
        number=number_column(shows_image, "things_category_nr", path),
        split=kinds.map({"exp": "train", "test": "test", "catch": _CATCH}),
    )
    tested = labels["concept"].isin(labels["concept"][kinds == "test"])
    labels.loc[tested & (kinds == "exp"), "split"] = _REPEATED_CONCEPT
    return labels.reset_index(drop=True)


def shown_in(labels: pd.DataFrame, split: str) -> dict[str, str]:
    """Each image's concept, in event-id order: by concept number, then file name."""
    ordered = labels[labels["split"] == split].sort_values(["number", "image"])
    return dict(zip(ordered["image"], ordered["concept"], strict=True))
