"""Arrays as native code sees them."""

import ctypes
import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.memory import CACHE_LINE


class ArrayForm(NamedTuple):
    """All that a plan assumes of an array. Strides count bytes."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, array: NDArray[Any]) -> ArrayForm:
        return cls(array.dtype, array.shape, array.strides)

    @property
    def span(self) -> tuple[int, int]:
        """The range of bytes that the array lies in, counted from its first element."""
        if not all(self.shape):
            return 0, 0
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + self.dtype.itemsize

    def over(self, buffer: Any, start: int) -> NDArray[Any]:
        """An array of this form whose span begins at a byte of the buffer."""
        return np.ndarray(self.shape, self.dtype, buffer, start - self.span[0], self.strides)

    def within(self, whole: NDArray[Any], offset: int) -> NDArray[Any]:
        """A view of this form, whose first element lies so many bytes from that of an array."""
        if not offset and ArrayForm.of(whole) == self:
            return whole
        first, end = ArrayForm.of(whole).span
        interface = {"shape": (end - first,), "typestr": "|u1", "data": (address_in(whole) + first, True), "version": 3}
        return self.over(
            np.asarray(SimpleNamespace(__array_interface__=interface, base=whole)), offset - first + self.span[0]
        )


def address_in(array: NDArray[Any]) -> int:
    """Of the first element. `array.ctypes.data` takes five times as long."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def _aligned(block: NDArray[np.uint8]) -> NDArray[np.uint8]:
    start = -address_in(block) % CACHE_LINE
    return block[start : start + len(block) - CACHE_LINE]


def aligned_zeros(size: int) -> NDArray[np.uint8]:
    """Memory that vector code can read without straddling cache lines."""
    return _aligned(np.zeros(size + CACHE_LINE, np.uint8))


def aligned_empty(form: ArrayForm) -> NDArray[Any]:
    """The form has no gaps."""
    return form.over(_aligned(np.empty(math.prod(form.shape) * form.dtype.itemsize + CACHE_LINE, np.uint8)), 0)
