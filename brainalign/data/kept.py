"""What one run has loaded, kept for the next run in the same process."""

from collections.abc import Callable
from typing import Any, TypeVar

Value = TypeVar("Value")


class Kept:
    """Holds the latest value of each name. The files must not change while it lives."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[Any, Any]] = {}

    def get(self, name: str, key: Any, make: Callable[[], Value]) -> Value:
        if name not in self._latest or self._latest[name][0] != key:
            # The old value goes first, since both may not fit.
            self.drop(name)
            self._latest[name] = key, make()
        return self._latest[name][1]

    def drop(self, *names: str) -> None:
        for name in names:
            self._latest.pop(name, None)
