"""Read pickled arrays and tensors from strangers without running their code.

A pickle gets stand-ins and never NumPy's own constructors, with which it could forge an array of
pointers.
"""

import math
import pickle
import re
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from brainalign.errors import DAMAGED, UserError, reading


def read_pickled_dict(path: Path, keys: tuple[str, ...]) -> dict[str, Any]:
    """Read a dictionary with at least `keys` from `torch.save`, `numpy.save` or `pickle.dump`."""
    with reading(path, "a pickled dictionary"), path.open("rb") as file:
        magic = file.read(6)
        file.seek(0)
        if magic.startswith(b"PK"):
            archive = zipfile.ZipFile(file)
            (member,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            content = _Unpickler(archive.open(member), path).load()
        elif magic == np.lib.format.MAGIC_PREFIX:
            content = _read_npy(file, path)
        else:
            content = _Unpickler(file, path).load()
    missing = [key for key in keys if not isinstance(content, dict) or key not in content]
    if missing:
        raise UserError(f"{path} should hold a dictionary with the entries {', '.join(missing)}.")
    return content


class TorchScriptError(UserError):
    """The file is a program, and not only weights."""


def read_tensors(path: Path, what: str, stand_ins: Sequence[tuple[Any, str]] = ()) -> Any:
    """Read tensors and plain values from `torch.save`, onto the CPU.

    Each of `stand_ins` takes the place of the callable whose name it is paired with.
    """
    with (
        reading(path, what),
        warnings.catch_warnings(action="ignore"),
        torch.serialization.safe_globals(list(stand_ins)),
    ):
        if is_archive := zipfile.is_zipfile(path):
            _check_archive(path)
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            # torch's own message goes on to explain how to turn the protection off.
            if named := re.search(r"GLOBAL (\S+)", str(error)):
                raise _refusal(path, named[1]) from error
            cause = "holds more than tensors and plain values" if is_archive else "is not torch's"
            raise ValueError(f"it {cause}") from error


def _check_archive(path: Path) -> None:
    """torch writes a checksum for each tensor, and never looks at it again."""
    try:
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise TorchScriptError(
                    f"{path} is TorchScript, which can run code and is not read."
                )
            # torch can be told to leave the checksums at zero.
            for member in filter(lambda member: member.CRC, archive.infolist()):
                with archive.open(member) as content:
                    while content.read(2**20):
                        pass
    except zipfile.BadZipFile as error:
        raise UserError(f"{path} fails its checksums ({str(error)[:100]}).\n{DAMAGED}") from error


class _Inert:
    """Takes any arguments and any state, and does nothing with them."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


# Scripts that are configured by omegaconf leave these in their optimiser's settings.
OMEGACONF_STAND_INS: list[tuple[Any, str]] = [
    (lambda *_: {}, "collections.defaultdict"),
    *(
        (_Inert, f"{module}.{name}")
        for module, names in {
            "omegaconf.listconfig": "ListConfig",
            "omegaconf.dictconfig": "DictConfig",
            "omegaconf.base": "ContainerMetadata Metadata UnionNode",
            "omegaconf.nodes": "AnyNode BooleanNode BytesNode FloatNode IntegerNode StringNode",
            "typing": "Any",
            "builtins": "bool bytes dict float int list object str tuple",
        }.items()
        for name in names.split()
    ),
]


def _refusal(path: Path, name: str) -> UserError:
    return UserError(
        f"{path} was not loaded: it names the callable {name}, and may hold only arrays and "
        "plain values.\nGet the file again from a source you trust."
    )


def _read_npy(file: IO[bytes], path: Path) -> Any:
    first_version = np.lib.format.read_magic(file) == (1, 0)
    read_header = (
        np.lib.format.read_array_header_1_0
        if first_version
        else np.lib.format.read_array_header_2_0
    )
    _, _, dtype = read_header(file)
    return _Unpickler(file, path).load().item() if dtype.hasobject else None


class _DType:
    def __init__(self, code: str, *_: object) -> None:
        self._code = code
        self._order: Any = "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._order = state[1]

    def resolve(self) -> np.dtype:
        dtype = np.dtype(str(self._code)).newbyteorder(self._order)
        if dtype.kind not in "biufUSO":
            raise ValueError(f"arrays of type {dtype} are not supported")
        return dtype


class _Array(np.ndarray):
    def __setstate__(self, state: tuple[Any, ...]) -> None:
        version, shape, stand_in, fortran, content = state
        dtype = _DType.resolve(stand_in)
        if dtype.hasobject and len(content) != math.prod(shape):
            raise ValueError("an array's content does not fit its shape")
        super().__setstate__((version, shape, dtype, fortran, content))


def _from_buffer(buffer: bytes, dtype: _DType, shape: Any, order: Any, axes: Any = None) -> Any:
    values = np.frombuffer(buffer, _DType.resolve(dtype))
    if axes is None:
        return values.reshape(shape, order=order)
    return values.reshape(shape).transpose(axes)


_ALLOWED = {
    "numpy.ndarray": None,
    "numpy.dtype": _DType,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(0),
    "numpy.core.multiarray.scalar": lambda dtype, raw: _from_buffer(raw, dtype, (), "C")[()],
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file)
        self._path = path

    def find_class(self, module: str, name: str) -> Any:
        wanted = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if wanted not in _ALLOWED:
            raise _refusal(self._path, f"{module}.{name}")
        stand_in = _ALLOWED[wanted]
        # A fresh wrapper, because a pickle can also set attributes on what it is given.
        return stand_in and (lambda *args: stand_in(*args))
