"""Sizes, and room for them."""

import shutil
from pathlib import Path

from tqdm import tqdm

from brainalign.errors import UserError


def show_size(n_bytes: int) -> str:
    return tqdm.format_sizeof(n_bytes, "B")


def check_room(folder: Path, n_bytes: int) -> None:
    free = shutil.disk_usage(folder).free
    if n_bytes > free:
        raise UserError(
            f"{folder} has {show_size(free)} free, and about {show_size(n_bytes)} is needed.\n"
            "Make room, fetch fewer --subjects, or choose another --root."
        )
