"""Turns what users pass into arrays that native code can read."""

from __future__ import annotations

from array import array as packed_array
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FLOAT32 = np.dtype(np.float32)


def _is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" or dtype.type.__module__ == "ml_dtypes"


def as_array(name: str, value: Any) -> Array:
    """Real numbers, aligned and in the CPU's byte order. Python's own numbers have no type, and become float32."""
    array = value
    if type(value) is not np.ndarray:
        shares_by_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        try:
            array = np.from_dlpack(value) if shares_by_dlpack else np.asarray(value)
        except (ValueError, TypeError, RuntimeError, BufferError) as error:
            kind = ValueError if isinstance(error, ValueError) else TypeError
            raise kind(f"{name} cannot be read as an array: {error}") from error
    if not _is_real(array.dtype):
        found = f"an array of {array.dtype}" if isinstance(value, np.ndarray) else type(value).__name__
        raise TypeError(f"{name} is {found}; it must be an array of real numbers")
    if type(value) in (list, tuple, float, int, bool):
        return _converted(array, FLOAT32)
    return array if array.flags.aligned and array.dtype.isnative else _converted(array, array.dtype.newbyteorder("="))


def _converted(array: Array, dtype: np.dtype[Any]) -> Array:
    """A copy that keeps broadcast axes broadcast."""
    stored = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
    with np.errstate(over="ignore"):
        copy = stored.astype(dtype)
    return copy if copy.shape == array.shape else np.broadcast_to(copy, array.shape)


def as_float32(name: str, value: Any) -> Array:
    array = as_array(name, value)
    if array.dtype != FLOAT32:
        raise TypeError(f"{name} is {array.dtype}; it must be float32, which {name}.astype(np.float32) gives")
    return array


def as_operand(value: Any) -> Array:
    """`post` computes in float32, whatever the types of its masks and factors."""
    array = as_array("an operand of post", value)
    return array if array.dtype == FLOAT32 else _converted(array, FLOAT32)


def as_numbers(numbers: tuple[float, ...]) -> tuple[Array, ...]:
    """The array of a program's numbers, if it has any."""
    return (np.frombuffer(packed_array("f", numbers), FLOAT32),) if numbers else ()


def private_copy(array: Array) -> Array:
    return _converted(array, array.dtype)


def check_dtype(dtype: Any, expected: np.dtype[Any]) -> None:
    try:
        asked = expected if dtype is None else np.dtype(dtype)
    except TypeError:
        raise TypeError(f"dtype is {dtype!r}, which is not a NumPy type; use {expected}") from None
    if asked != expected:
        raise TypeError(f"dtype is {asked}, but the result is {expected}; leave dtype out")
