"""How a study's new plan takes over the runs of its stored one."""

from typing import Any

from brainalign.config.differences import differences
from brainalign.config.grid import folder_name
from brainalign.studies.fine_tuning import all_variants


def variant_folders(plan: dict[str, Any], stored: dict[str, Any] | None) -> list[str]:
    """Name each variant's folder. A stored variant keeps its own, and a new one is numbered next.

    A variant is known by its labels or, as when the grid gains an axis, by its options.
    """
    left = dict(zip(stored["folders"], all_variants(stored), strict=True)) if stored else {}
    count, wanted, found = len(left), all_variants(plan), {}
    for part in "labels", "options":
        for at, variant in enumerate(wanted):
            alike = (name for name in left if getattr(left[name], part) == getattr(variant, part))
            if at not in found and (name := next(alike, None)):
                found[at] = name
                del left[name]
    for number, at in enumerate(sorted(set(range(len(wanted))) - set(found)), start=count + 1):
        found[at] = folder_name(number, wanted[at])
    return [found[at] for at in range(len(wanted))]


def removed_from_plan(stored: dict[str, Any], plan: dict[str, Any]) -> str:
    """Write an indented line for each way in which `plan` is not `stored` with more in it."""
    keys = [key for key in ("seeds", "subjects") if not set(stored[key]) <= set(plan[key])]
    if not set(stored["folders"]) <= set(plan["folders"]):
        keys += ["grid", "fine_tune", "head_start"]
    keys += ["folds", "choose_by"]
    return differences(*({key: side[key] for key in keys} for side in (stored, plan)))
