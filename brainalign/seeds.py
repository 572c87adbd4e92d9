"""Independent seeds from one."""

from brainalign.files import digest


def derived_seed(*parts: int | str) -> int:
    return int(digest(parts)[:15], 16)
