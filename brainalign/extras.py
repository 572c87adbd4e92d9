"""Libraries that only some plug-ins need."""

import warnings
from importlib import import_module
from types import ModuleType

from brainalign.errors import UserError


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        with warnings.catch_warnings(action="ignore"):
            return import_module(module)
    except ImportError as error:
        raise UserError(
            f"{module.partition('.')[0]} could not be imported ({error}).\n"
            f"In brainalign's folder, run: pip install '.[{extra}]'"
        ) from error
