"""Transposed convolution as scattered sums, interpolation one axis at a time, and channel shuffles."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lanewise.core.window import Ints, Padding, make_window, spread


@np.errstate(all="ignore")
def conv_transpose(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> NDArray[np.float64]:
    x, weight = np.asarray(x, np.float64), np.asarray(weight, np.float64)
    (batch, channels, *sizes), (_, group_out, *kernel) = x.shape, weight.shape
    window = make_window(tuple(kernel), stride, padding, dilation)
    outs, landings = [], []
    for axis, extra in enumerate(spread("output_padding", output_padding, len(sizes))):
        size, step, gap = sizes[axis], window.stride[axis], window.dilation[axis]
        whole = (size - 1) * step + (kernel[axis] - 1) * gap + 1 + extra
        before = window.padding[axis][0] if window.padding else max(whole - size * step, 0) // 2
        outs.append(whole - sum(window.padding[axis]) if window.padding else size * step)
        landings.append([_landing(size, outs[-1], step, tap * gap - before) for tap in range(kernel[axis])])

    y = np.zeros((batch, groups, group_out, *outs))
    pixels = x.reshape(batch, groups, channels // groups, math.prod(sizes))
    by_group = weight.reshape(groups, channels // groups, group_out, *kernel).swapaxes(1, 2)
    for tap in np.ndindex(*kernel):
        inputs, outputs = zip(*(along[t] for along, t in zip(landings, tap, strict=True)), strict=True)
        products = np.ascontiguousarray(by_group[..., *tap]) @ pixels
        y[..., *outputs] += products.reshape(*y.shape[:3], *sizes)[..., *inputs]
    result = y.reshape(batch, groups * group_out, *outs)
    return result if bias is None else result + np.asarray(bias, np.float64).reshape(-1, *[1] * len(sizes))


def _landing(size: int, out: int, stride: int, shift: int) -> tuple[slice, slice]:
    """The inputs `i` for which `i * stride + shift` is an output, and those outputs."""
    first, stop = max(0, -(shift // stride)), min(size, (out - 1 - shift) // stride + 1)
    if first >= stop:
        return slice(0), slice(0)
    return slice(first, stop), slice(first * stride + shift, (stop - 1) * stride + shift + 1, stride)


@np.errstate(all="ignore")
def interpolate(
    x: ArrayLike,
    size: Ints | None = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> NDArray[np.float64]:
    y = np.asarray(x, np.float64)
    for axis, given in enumerate(spread("size", scale_factor if size is None else size, y.ndim - 2), 2):
        length = y.shape[axis]
        out = math.floor(length * given) if size is None else given
        # Positions are exact fractions, of the number that the scale factor is written as.
        is_scaled = size is None and not recompute_scale_factor
        step = 1 / Fraction(given).limit_denominator(10**9) if is_scaled else Fraction(length, out)
        centres = [(index + Fraction(1, 2)) * step for index in range(out)]
        if mode.startswith("nearest"):
            positions = centres if mode == "nearest-exact" else [index * step for index in range(out)]
            y = y.take([min(math.floor(position), length - 1) for position in positions], axis)
        elif out != length:
            corners = [Fraction(index * (length - 1), max(out - 1, 1)) for index in range(out)]
            y = _blend(y, axis, corners if align_corners else [centre - Fraction(1, 2) for centre in centres])
    return y


def _blend(x: NDArray[np.float64], axis: int, positions: list[Fraction]) -> NDArray[np.float64]:
    inside = [min(max(position, Fraction(0)), Fraction(x.shape[axis] - 1)) for position in positions]
    low, high = (x.take([rounded(position) for position in inside], axis) for rounded in (math.floor, math.ceil))
    share = np.array([float(position % 1) for position in inside]).reshape(-1, *[1] * (x.ndim - 1 - axis))
    return np.where(share == 0, low, low * (1 - share) + high * share)


def channel_shuffle(x: ArrayLike, groups: int) -> NDArray[np.float64]:
    x = np.asarray(x, np.float64)
    return x[:, np.arange(x.shape[1]).reshape(groups, x.shape[1] // groups).T.ravel()]
