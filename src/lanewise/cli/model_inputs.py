"""A model's inputs, read from files or generated, and its outputs written to one."""

import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.api.arrays import Array

if TYPE_CHECKING:
    from lanewise.onnx import NodeArg

_BATCH, _SIDE, _LENGTH = 1, 224, 128
_SIZES = re.compile(r"(\d{1,18}(x\d{1,18})*)?", re.ASCII)


def feeds_for(
    inputs: Sequence[NodeArg], files: Sequence[str], shapes: Sequence[str], sizes: Sequence[str]
) -> dict[str, Array]:
    feeds = _read_all(files, [each.name for each in inputs])
    rest = [each for each in inputs if each.name not in feeds]
    known = {name: array.shape for name, array in feeds.items()}
    for text in shapes:
        name, _, shape = text.rpartition("=")
        names = [each.name for each in rest if name in ("", each.name)]
        if not names or not _SIZES.fullmatch(shape):
            raise ValueError(
                f"--shape is {text!r}; give sizes such as 1x128, for any of {[each.name for each in rest]}"
            )
        known |= dict.fromkeys(names, tuple(map(int, filter(None, shape.split("x")))))
    named = _named_sizes(inputs, known, sizes)
    generator = np.random.default_rng(0)
    for each in rest:
        feeds[each.name] = _generated(each, known[each.name] if each.name in known else _shape(each, named), generator)
    return feeds


def _read_all(files: Sequence[str], names: Sequence[str]) -> dict[str, Array]:
    """An array without a name goes to the first input that has none yet."""
    pairs = [pair for text in files for pair in _read(text, names)]
    feeds = {name: array for name, array in pairs if name}
    free, unnamed = [name for name in names if name not in feeds], [array for name, array in pairs if not name]
    if len(unnamed) > len(free) or len(feeds) + len(unnamed) < len(pairs):
        raise ValueError(f"--input gives an input twice, or too many; the model takes {list(names)}")
    return feeds | dict(zip(free, unnamed, strict=False))


def _read(text: str, names: Sequence[str]) -> list[tuple[str, Array]]:
    name = max((name for name in names if text.startswith(f"{name}=")), key=len, default="")
    path = text.removeprefix(f"{name}=")
    if not name and "=" in text and not os.path.exists(text):
        raise ValueError(f"--input is {text!r}, which is no file and names none of the inputs {list(names)}")
    try:
        with open(path, "rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except ValueError, EOFError, zipfile.BadZipFile, zlib.error, tokenize.TokenError, NotImplementedError:
        raise ValueError(f"{path} is truncated, or not a .npy or .npz file of numbers") from None
    if name and len(arrays) != 1:
        raise ValueError(f"{path} holds {len(arrays)} arrays; to use them by their names, leave out {name}=")
    return [
        (name or ("" if key.startswith("arr_") and key not in names else key), each) for key, each in arrays.items()
    ]


def _named_sizes(inputs: Sequence[NodeArg], known: Mapping[str, Sequence[int]], sizes: Sequence[str]) -> dict[Any, int]:
    named = {
        name: size for each in inputs for name, size in zip(each.shape, known.get(each.name, ()), strict=False) if name
    }
    names = sorted({size for each in inputs for size in each.shape if isinstance(size, str)})
    for text in sizes:
        name, _, size = text.rpartition("=")
        if name not in names or not (size.isdecimal() and _SIZES.fullmatch(size)):
            raise ValueError(f"--size is {text!r}; give NAME=N for any of the model's sizes, {names}")
        named[name] = int(size)
    return named


def _shape(declared: NodeArg, named: dict[Any, int]) -> tuple[int, ...]:
    def size(axis: int, given: int | str | None) -> int:
        if isinstance(given, int):
            return given
        usual = _BATCH if axis == 0 else _SIDE if len(declared.shape) == 4 and "float" in declared.type else _LENGTH
        return named.setdefault(given, usual) if given else usual

    return tuple(size(*pair) for pair in enumerate(declared.shape))


def _generated(declared: NodeArg, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    """One is a token, an index, a length and a mask's yes alike."""
    from lanewise.onnx import types

    if declared.type not in types.TENSORS:
        raise ValueError(f"the input {declared.name!r} is a sequence, which only Python can feed")
    dtype = types.numpy_type(types.CODES[declared.type])
    is_float = declared.type in types.FLOATS
    return generator.random(shape, np.float32).astype(dtype, copy=False) if is_float else np.ones(shape, dtype)


def check_destination(path: str, outputs: int) -> None:
    if Path(path).suffix != ".npz" and (Path(path).suffix != ".npy" or outputs != 1):
        raise ValueError(f"--output is {path!r}; it must end in .npz, or in .npy if the model has one output")


def save(path: str, arrays: Mapping[str, Array]) -> None:
    if path.endswith(".npy"):
        np.save(path, next(iter(arrays.values())))
        return
    with zipfile.ZipFile(path, "w") as archive:  # savez would take an output named "file" for its own argument
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
