"""Whether data are still those that a run was made on."""

from collections.abc import Mapping

from brainalign.data.stages import TITLES, StageName

# Digests of one stage's `responses`, `images` and `features`, and of what they were computed from.
Identity = dict[str, str]


def changed_parts(then: Identity, now: Identity) -> list[str]:
    """Another machine rounds otherwise, so values that came from the same files are the same."""

    def agree(key: str) -> bool:
        return key in then and then[key] == now.get(key)

    parts = "responses", "images", "features"
    return [part for part in parts if not (agree(part) or agree(f"{part}_origin"))]


def changed_data(
    then: Mapping[StageName, Identity], now: Mapping[StageName, Identity]
) -> list[str]:
    """Such as "the test data have changed (images, features)", for stages that both know."""
    return [
        f"the {TITLES[stage].lower()} data have changed ({', '.join(parts)})"
        for stage in now
        if stage in then and (parts := changed_parts(then[stage], now[stage]))
    ]
