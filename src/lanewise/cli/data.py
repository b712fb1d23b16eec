"""Seeded arrays of any type and layout, and how far a result is from the right answer."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import lanewise as lw
from lanewise import reference
from lanewise.api.arrays import dtype_of, numpy_dtype
from lanewise.core.dtypes import FLOAT32, DType
from lanewise.core.layout import Layout

Array = NDArray[Any]
Stored = Array | lw.Blocked

_ALIGNMENT = 64
_LARGEST_INTEGER = 1000  # so that an s32 bias cannot make a sum overflow
_UNWRITTEN_INTEGER = 5


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    layout: Layout | None = None  # row-major if not given
    dtype: DType = FLOAT32
    spread: float = 1  # the standard deviation of its floats
    change: Callable[[Array], Array] | None = None  # is then applied to them, or makes truths of them

    @property
    def nbytes(self) -> int:
        return (self.layout.buffer_size(self.shape) if self.layout else math.prod(self.shape)) * self.dtype.itemsize

    def empty(self) -> Stored:
        """Aligned to a cache line, so that timings do not depend on the allocator's luck."""
        layout = self.layout or Layout(tuple(range(len(self.shape))))
        raw = np.empty(self.nbytes + _ALIGNMENT, np.uint8)
        start = -raw.ctypes.data % _ALIGNMENT
        flat = raw[start : start + self.nbytes].view(numpy_dtype(self.dtype))
        if layout.blocks:
            return lw.Blocked(flat, self.shape, layout.tag)
        return flat.reshape([self.shape[axis] for axis in layout.order]).transpose(np.argsort(layout.order).tolist())

    def unwritten(self) -> Stored:
        """Full of NaN where the type has one, so that an element that is never written counts as a miss."""
        array = self.empty()
        has_nan = self.dtype.kind == "float" and self.dtype.specials != "none"
        memory_of(array).fill(np.nan if has_nan else _UNWRITTEN_INTEGER)
        return array

    def random(self, generator: np.random.Generator) -> Stored:
        """Floats are normal, and narrow integers cover their range. The values do not depend on the layout."""
        array, values = self.empty(), self._draw(generator)
        if isinstance(array, lw.Blocked):
            array.data[...] = reference.to_buffer(values, array.layout)
        else:
            array[...] = values
        return array

    def _draw(self, generator: np.random.Generator) -> Array:
        if self.dtype.kind in ("float", "opaque"):
            values = generator.standard_normal(self.shape, np.float32)
            values *= self.spread
            return self.change(values) if self.change else values
        lowest, highest = np.clip(self.dtype.integer_range, -_LARGEST_INTEGER, _LARGEST_INTEGER)
        return generator.integers(lowest, highest, self.shape, np.int16, endpoint=True)


def positive(values: Array) -> Array:
    changed: Array = np.abs(values) + 0.25
    return changed


def memory_of(stored: Stored) -> Array:
    return stored.data if isinstance(stored, lw.Blocked) else stored


def converted(values: Array, dtype: DType) -> Array:
    """What a conversion must give."""
    if values.dtype == numpy_dtype(dtype):
        return values
    exact = values.astype(np.float64)
    if dtype.kind != "float":
        exact = np.clip(np.rint(np.nan_to_num(exact)), *dtype.integer_range)
    return exact.astype(numpy_dtype(dtype))


def relative_error(stored: Stored, expected: Array) -> float:
    """The largest error over the largest exact output. Infinite if shapes or non-finite values differ.

    One rounding to an integer, or to a float narrower than float32, does not count as error.
    """
    result = memory_of(stored)
    if result.shape != expected.shape:
        return math.inf
    worst = largest = 0.0
    dtype = dtype_of(result.dtype)
    flags: Any = ["buffered", "external_loop", "zerosize_ok"]
    for got, exact in np.nditer([result, expected], flags, op_dtypes=[np.float64] * 2, buffersize=2**14):
        finite = np.isfinite(got) & np.isfinite(exact)
        if not finite.all():
            if not np.array_equal(got[~finite], exact[~finite], equal_nan=True):
                return math.inf
            got, exact = got[finite], exact[finite]
        worst = max(worst, float((np.abs(got - exact) - _half_step(dtype, exact)).max(initial=0)))
        largest = max(largest, float(np.abs(exact).max(initial=0)))
    if not worst:
        return 0.0
    return worst / largest if largest else math.inf


def _half_step(dtype: DType, exact: Any) -> Any:
    """Half the distance between neighbouring values of the type, near each exact value."""
    if dtype.kind != "float":
        return 0.5
    if dtype.bits >= 32:
        return 0.0
    _, exponent = np.frexp(np.maximum(np.abs(exact), 2.0 ** (1 - dtype.bias)))
    return np.ldexp(0.25, exponent - dtype.mantissa)
