"""Convolution as direct sums."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lanewise.core.window import Axis, Ints, Padding, make_window
from lanewise.reference.overlap import by_output, by_tap

_BAND_ELEMENTS = 2**18


@np.errstate(all="ignore")
def conv(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> NDArray[np.float64]:
    x, weight = np.asarray(x), np.asarray(weight)
    axes = make_window(weight.shape[2:], stride, padding, dilation).over(x.shape[2:])
    outs = tuple(axis.out for axis in axes)
    y = np.zeros((len(x), len(weight), *outs))

    add_products = _add_by_tap if math.prod(weight.shape[2:]) <= math.prod(outs) else _add_by_output
    add_products(_grouped(y, 1, groups), _grouped(x, 1, groups), _grouped(weight, 0, groups), axes)
    if bias is not None:
        y += np.asarray(bias, np.float64).reshape(-1, *[1] * len(axes))
    return y


def _grouped(array: NDArray[Any], axis: int, groups: int) -> NDArray[Any]:
    """A view with the channel axis split into group and channel."""
    shape = array.shape
    return array.reshape(*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])


def _add_by_tap(y: NDArray[np.float64], x: NDArray[Any], weight: NDArray[Any], axes: tuple[Axis, ...]) -> None:
    # A band of output rows at a time keeps the float64 temporaries in cache.
    rows, *inner_axes = axes
    inner = [by_tap(axis) for axis in inner_axes]
    height = max(1, _BAND_ELEMENTS * rows.out // max(y.size, 1))
    for top in range(0, rows.out, height):
        band = y[:, :, :, top : top + height]
        band_rows = rows._replace(out=band.shape[3], before=rows.before - top * rows.stride)
        for overlaps in itertools.product(by_tap(band_rows), *inner):
            tap, outputs, inputs = zip(*overlaps, strict=True)
            pixels = x[..., *inputs].astype(np.float64, order="C")
            columns = pixels.reshape(*pixels.shape[:3], math.prod(pixels.shape[3:]))
            sums = band[..., *outputs]
            sums += (weight[..., *tap].astype(np.float64) @ columns).reshape(sums.shape)


def _add_by_output(y: NDArray[np.float64], x: NDArray[Any], weight: NDArray[Any], axes: tuple[Axis, ...]) -> None:
    window = "dhw"[: len(axes)]
    formula = f"ngc{window},goc{window}->ngo"
    for overlaps in itertools.product(*map(by_output, axes)):
        output, taps, inputs = zip(*overlaps, strict=True)
        # einsum widens a buffer at a time, which matters when one window is gigabytes.
        y[..., *output] += np.einsum(formula, x[..., *inputs], weight[..., *taps], dtype=np.float64)
