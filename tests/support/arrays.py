"""Arrays in any layout, placed so that a stray access faults or shows."""

import ctypes
import mmap
from typing import Any, NamedTuple

import numpy as np

SIDES = ("start", "end")
_POISON = 0xFF  # NaN in every float type
_PROT_NONE = 0
_MAP_NORESERVE = 0x4000  # arrays that are only planned for may be larger than the memory

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class Form(NamedTuple):
    """How an array lies in memory."""

    shape: tuple[int, ...]
    order: tuple[int, ...] | None = None
    """The axes from outermost to innermost. None is row-major."""
    steps: tuple[int, ...] | None = None
    """Along each axis, as in a slice. A step of 0 broadcasts."""
    margin: int = 0
    """Unused elements after each line along each axis, as a crop leaves them."""
    dtype: Any = np.float32

    @property
    def strides(self):
        rank = len(self.shape)
        steps, strides, pitch = self.steps or (1,) * rank, [0] * rank, np.dtype(self.dtype).itemsize
        for axis in reversed(self.order or range(rank)):
            strides[axis] = pitch * steps[axis]
            pitch *= max(1, self.shape[axis] * abs(steps[axis])) + self.margin
        return tuple(strides)


def dense(*shape, **details):
    return Form(shape, **details)


def channels_last(*shape, **details):
    return Form(shape, (0, *range(2, len(shape)), 1), **details)


def column_major(*shape, **details):
    return Form(shape, tuple(reversed(range(len(shape)))), **details)


LAYOUTS = (dense, channels_last)


def _bytes_beside_a_guard(size, side):
    usable = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = mmap.mmap(-1, usable + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE | _MAP_NORESERVE)
    start = np.frombuffer(pages, np.uint8).ctypes.data
    for guard in (start, start + mmap.PAGESIZE + usable):
        assert _mprotect(guard, mmap.PAGESIZE, _PROT_NONE) == 0
    return np.frombuffer(pages, np.uint8, size, mmap.PAGESIZE + (usable - size if side == "end" else 0))


def zeros(form, side="end"):
    """An array that touches an inaccessible page on one side."""
    reaches = [(size - 1) * stride for size, stride in zip(form.shape, form.strides, strict=True)]
    size = sum(map(abs, reaches)) + np.dtype(form.dtype).itemsize if all(form.shape) else 0
    first = -sum(min(reach, 0) for reach in reaches) if size else 0
    return np.ndarray(form.shape, form.dtype, _bytes_beside_a_guard(size, side), first, form.strides)


def guarded(form, values=None, side="end"):
    """As `zeros`, but all that `values` does not set is NaN."""
    array = zeros(form, side)
    array.base.fill(_POISON)
    if values is not None:
        array[...] = values
    return array


def arranged(layout, values):
    """The values as float32, in one of the `LAYOUTS`."""
    return guarded(layout(*np.shape(values)), values)


def read_only(values):
    values = values.view()
    values.flags.writeable = False
    return values


def bits(array):
    return array.view(f"u{array.itemsize}")


def assert_gaps_untouched(array):
    """Nothing was written between the elements of a `guarded` array."""
    assert np.count_nonzero(array.base != _POISON) == np.count_nonzero(
        np.frombuffer(array.tobytes(), np.uint8) != _POISON
    )


def is_dense_in(array, order):
    return array.transpose(order).flags.c_contiguous


def small_integers(*shape, seed=0):
    """Every order of summation is exact on these."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(np.float32)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def positive(*shape, seed=0):
    return np.abs(normal(*shape, seed=seed))
