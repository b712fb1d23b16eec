"""Arrays in blocked layouts, which strides cannot describe."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lanewise.api.arrays import Array, as_array
from lanewise.api.dispatch import Post, call_function
from lanewise.core.layout import parse_layout
from lanewise.primitives.blocked import BlockedReorder

__all__ = ["Blocked"]


class Blocked:
    """An array of `shape`, stored in the flat buffer `data` as a blocked format tag such as "nChw16c" says.

    The buffer is shared, not copied. `reorder` and `np.asarray` give the array back.
    """

    __slots__ = ("_data", "_layout", "_shape")

    def __init__(self, data: ArrayLike, shape: Sequence[int], layout: str) -> None:
        check_tag(layout)
        self._shape, self._layout = _checked_shape(shape), layout
        parsed = parse_layout(layout, len(self._shape))
        if not parsed.blocks:
            raise ValueError(f"layout {layout!r} is plain, and an array's strides describe it; use one like 'nChw16c'")
        # An unaligned or byte-swapped array stays the buffer, so that `out=` reaches it.
        readable = as_array("data", data)
        self._data = np.asarray(data) if isinstance(data, np.ndarray) else readable
        size = parsed.buffer_size(self._shape)
        if self._data.shape != (size,):
            raise ValueError(
                f"data has shape {self._data.shape}; it must be ({size},), which is {self._shape} padded for {layout!r}"
            )

    @property
    def data(self) -> Array:
        return self._data

    @property
    def shape(self) -> tuple[int, ...]:
        """In logical order, without the padding."""
        return self._shape

    @property
    def layout(self) -> str:
        return self._layout

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._data.dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"an array cannot share the memory of layout {self._layout!r}; allow a copy")
        array = np.asarray(reorder_blocked(self, None, None, None, None))
        return array if dtype is None else array.astype(dtype, copy=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Blocked, (self._data, self._shape, self._layout)

    def __repr__(self) -> str:
        return f"<Blocked {self.dtype} {self._shape} in {self._layout}>"


def check_tag(layout: Any) -> None:
    if not isinstance(layout, str):
        raise TypeError(f"layout must be a format tag such as 'nhwc' or 'nChw16c', not {layout!r}")


def _checked_shape(shape: Any) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        raise TypeError(f"shape must be a sequence of integers, not {shape!r}") from None
    if any(size < 0 for size in sizes):
        raise ValueError(f"shape is {sizes}; no size may be negative")
    return sizes


def reorder_blocked(x: Any, dtype: DTypeLike | None, layout: str | None, post: Post | None, out: Any) -> Any:
    """`reorder`, where the source or the result is blocked."""
    if isinstance(x, Blocked):
        array, shape, source = x._data, x._shape, x._layout
    else:
        array = x if type(x) is np.ndarray else as_array("x", x)
        shape, source = array.shape, None
    if isinstance(out, Blocked):
        reorder = _into_blocked(shape, source, layout, out._shape, out._layout)
        call_function(reorder, (array,), None, post, dtype, out._data)
        return out
    reorder = BlockedReorder(shape, source, layout)
    if layout is None or not parse_layout(layout, len(shape)).blocks:
        return call_function(reorder, (array,), None, post, dtype, out)
    if out is not None:
        raise TypeError(f"out is {type(out).__name__}; for layout {layout!r} it must be a lanewise.Blocked")
    result = Blocked.__new__(Blocked)  # there is nothing to check
    result._data = call_function(reorder, (array,), None, post, dtype, None)
    result._shape, result._layout = shape, layout
    return result


@functools.lru_cache(maxsize=1024)
def _into_blocked(
    shape: tuple[int, ...], source: str | None, layout: str | None, out_shape: tuple[int, ...], out_layout: str
) -> BlockedReorder:
    if out_shape != shape:
        raise ValueError(f"out has shape {out_shape}; it must have the result's, {shape}")
    if layout is not None and parse_layout(layout, len(shape)) != parse_layout(out_layout, len(shape)):
        raise ValueError(f"out has layout {out_layout!r}; it must have the result's, {layout!r}")
    return BlockedReorder(shape, source, out_layout)
