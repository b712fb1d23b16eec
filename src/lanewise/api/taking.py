"""Lookups by index."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lanewise.api.arrays import Array, Symbolic, as_array
from lanewise.api.dispatch import Post, call_function
from lanewise.api.quantized import Quantized
from lanewise.core.window import MAX_WINDOW_VALUE, integer
from lanewise.primitives.take import Take

__all__ = ["take"]


class IndexRangeError(IndexError, ValueError):
    @classmethod
    def of(cls, index: int, size: int) -> IndexRangeError:
        allowed = f"each must be from {-size} to {size - 1}" if size else "it must be empty"
        return cls(f"indices holds {index}, which is out of range for an axis of {size}; {allowed}")


def take(
    x: ArrayLike,
    indices: ArrayLike,
    axis: int = 0,
    *,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """The parts of `x` at these indices along an axis, as `numpy.take` gives them. Negative ones count from the end."""
    x = x if isinstance(x, Quantized) else as_array("x", x)
    chosen, axis = checked_lookup(x.shape, indices, axis)
    return call_function(Take(axis), (x, chosen), None, post, dtype, out)


def checked_lookup(shape: tuple[int, ...], indices: Any, axis: Any) -> tuple[Array, int]:
    """The indices as kernels read them, and the axis counted from the first."""
    axis = integer("axis", axis, least=-MAX_WINDOW_VALUE)
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"axis is {axis}, but x has shape {shape}; it must be one of those axes")
    chosen = as_array("indices", np.asarray(indices) if isinstance(indices, list | tuple | int) else indices)
    size = shape[axis]
    if chosen.dtype.kind not in "iu":
        raise TypeError(f"indices is {chosen.dtype}; it must be an array of integers")
    if chosen.size and not (size and isinstance(chosen, Symbolic)):
        for index in (0,) if isinstance(chosen, Symbolic) else (int(chosen.min()), int(chosen.max())):
            if not -size <= index < size:
                raise IndexRangeError.of(index, size)
    if chosen.dtype not in (np.int32, np.int64):
        chosen = chosen.astype(np.int32 if isinstance(chosen, Symbolic) else np.int64)
    return chosen, axis % len(shape)
