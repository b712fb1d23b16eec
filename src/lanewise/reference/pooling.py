"""Pooling. A window is a box, so its maximum, sum and tap count can be taken one axis at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lanewise.core.window import Axis, Ints, Padding, make_window, per_axis, spread
from lanewise.reference.overlap import by_output, by_tap


@np.errstate(all="ignore")
def max_pool(
    x: ArrayLike,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> NDArray[np.float64]:
    x = np.asarray(x)
    return _pool(x, _axes(x.shape, kernel_size, stride, padding, dilation, ceil_mode), np.maximum, -np.inf)


@np.errstate(all="ignore")
def avg_pool(
    x: ArrayLike,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> NDArray[np.float64]:
    x = np.asarray(x)
    axes = _axes(x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    y = _pool(x, axes, np.add, 0.0)
    counts = np.ones(())
    for axis in axes:
        counts = np.multiply.outer(counts, tap_counts(axis, count_include_pad))
    y /= np.maximum(counts, 1)  # the sum of no taps is 0 already
    return y


@np.errstate(all="ignore")
def adaptive_avg_pool(x: ArrayLike, output_size: int | Sequence[int | None] | None) -> NDArray[np.float64]:
    y = np.asarray(x)
    for index, wanted in enumerate(spread("output_size", output_size, y.ndim - 2), start=2):
        rows, size = np.moveaxis(y, index, 0), y.shape[index]
        out = size if wanted is None else wanted
        windows = (rows[o * size // out : -(-(o + 1) * size // out)] for o in range(out))
        y = np.stack([window.mean(axis=0, dtype=np.float64) for window in windows], axis=index)
    return y


def _axes(
    shape: tuple[int, ...],
    kernel_size: Ints,
    stride: Ints | None,
    padding: Padding,
    dilation: Ints,
    ceil_mode: bool,
) -> tuple[Axis, ...]:
    kernel = per_axis("kernel_size", kernel_size, len(shape) - 2)
    return make_window(kernel, kernel if stride is None else stride, padding, dilation, ceil_mode).over(shape[2:])


def _pool(x: NDArray[Any], axes: tuple[Axis, ...], combine: np.ufunc, empty: float) -> NDArray[np.float64]:
    for index, axis in enumerate(axes, start=2):
        y = np.full((*x.shape[:index], axis.out, *x.shape[index + 1 :]), empty)
        rows, pooled = np.moveaxis(x, index, 0), np.moveaxis(y, index, 0)
        if axis.kernel <= axis.out:
            for _, outputs, inputs in by_tap(axis):
                combine(pooled[outputs], rows[inputs], out=pooled[outputs], dtype=np.float64)
        else:
            for output, _, inputs in by_output(axis):
                pooled[output] = combine.reduce(rows[inputs], axis=0, dtype=np.float64)
        x = y
    return x


def tap_counts(axis: Axis, count_padding: bool) -> NDArray[np.float64]:
    if count_padding:
        axis = axis._replace(size=axis.before + axis.size + axis.after, before=0, after=0)
    counts = np.zeros(axis.out)
    for output, taps, _ in by_output(axis):
        counts[output] = taps.stop - taps.start
    return counts
