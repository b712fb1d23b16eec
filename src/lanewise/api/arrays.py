"""Turns what users pass into arrays that native code can read."""

import functools
import sys
from array import array as packed_array
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from lanewise.core.dtypes import BFLOAT16, CONVERTIBLE, DType, dtype_named

Array = NDArray[Any]

_NAMED = {dtype.name: dtype for dtype in CONVERTIBLE}


class Symbolic:
    """Stands for an array while a function is traced. It passes for one up to where native code would run."""

    __slots__ = ()

    def record(
        self, recipe: Any, arrays: Sequence[Array], layer: object = None, constants: Sequence[Array] = ()
    ) -> Any:
        """The symbolic result of a call. A layer's constants follow its arrays."""
        raise NotImplementedError


ARRAYS: tuple[type[Array], ...] = (np.ndarray, Symbolic)  # type: ignore[assignment]


def find_symbolic(arrays: Iterable[Any], out: Any = None) -> Symbolic | None:
    found = next((each for each in arrays if isinstance(each, Symbolic)), None)
    if found is not None and out is not None:
        raise TypeError("out has no meaning while jit traces a function; use the value that the call returns")
    return found


def _is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" or dtype.type.__module__ == "ml_dtypes"


def as_array(name: str, value: Any) -> Array:
    """Real numbers, aligned and in the CPU's byte order. Python's own numbers become float64."""
    array = value
    if type(value) is not np.ndarray:
        if isinstance(value, Symbolic):
            return cast(Array, value)
        shares_by_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        try:
            if str(getattr(value, "dtype", "")) == "torch.bfloat16":  # which NumPy takes by neither way
                return as_array(name, value.view(sys.modules["torch"].int16)).view(numpy_dtype(BFLOAT16))
            array = np.from_dlpack(value) if shares_by_dlpack else np.asarray(value)
        except (ValueError, TypeError, RuntimeError, BufferError) as error:
            kind = ValueError if isinstance(error, ValueError) else TypeError
            raise kind(f"{name} cannot be read as an array: {error}") from error
    if not _is_real(array.dtype):
        found = f"an array of {array.dtype}" if isinstance(value, np.ndarray) else type(value).__name__
        raise TypeError(f"{name} is {found}; it must be an array of real numbers")
    if type(value) in (list, tuple, float, int, bool):
        return _converted(array, np.dtype(np.float64))
    return array if array.flags.aligned and array.dtype.isnative else _converted(array, array.dtype.newbyteorder("="))


def _converted(array: Array, dtype: np.dtype[Any]) -> Array:
    """A copy that keeps broadcast axes broadcast."""
    if isinstance(array, Symbolic):
        return array.astype(dtype)
    stored = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
    with np.errstate(over="ignore"):
        copy = stored.astype(dtype)
    return copy if copy.shape == array.shape else np.broadcast_to(copy, array.shape)


@functools.cache
def dtype_of(dtype: np.dtype[Any]) -> DType:
    return dtype_named(dtype.name, dtype.itemsize)


@functools.cache
def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if hasattr(np, dtype.name):
        return np.dtype(dtype.name)
    import ml_dtypes  # which takes longer than all of lanewise

    return np.dtype(getattr(ml_dtypes, dtype.name, dtype.name))


def as_operand(value: Any, name: str = "an operand of post") -> Array:
    """An operand of `post` may have any real type. Kernels read most of them as they are."""
    array = as_array(name, value)
    if array.dtype == np.bool_:
        return array.view(np.uint8)
    return array if dtype_of(array.dtype).kind != "opaque" else _converted(array, np.dtype(np.float64))


def as_numbers(numbers: tuple[float, ...]) -> tuple[Array, ...]:
    """A program's numbers, if it has any, in one array: as float64, and then as float32."""
    if not numbers:
        return ()
    return (np.frombuffer(packed_array("d", numbers).tobytes() + packed_array("f", numbers * 2).tobytes(), np.float64),)


def private_copy(array: Array) -> Array:
    return _converted(array, array.dtype)


def asked_dtype(dtype: Any) -> DType | None:
    try:
        if isinstance(dtype, str) and dtype in _NAMED:  # NumPy knows some of these only once ml_dtypes is imported
            return _NAMED[dtype]
        return None if dtype is None else dtype_of(np.dtype(dtype))
    except TypeError:
        raise TypeError(f"dtype is {dtype!r}, which is not a NumPy type such as np.float32") from None
