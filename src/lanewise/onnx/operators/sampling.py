"""GridSample and DeformConv, as weighted sums of lookups."""

import functools
import itertools
import math
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.onnx.operators.table import Value, operator
from lanewise.onnx.operators.windows import conv_options

_CUBIC = -0.75


def _reflected(place: Value, low: float, high: float) -> Value:
    period = 2 * (high - low)
    if not period:
        return place * 0
    turned = (place - low) - lw.floor((place - low) / period) * period
    return low + lw.minimum(turned, period - turned)


def _taps(place: Value, mode: str) -> list[tuple[Value, Value]]:
    """The positions that are read, and their weights."""
    if mode == "nearest":
        return [(lw.round(place), 1.0)]
    first = lw.floor(place)
    share = place - first
    if mode.endswith("linear"):
        return [(first, 1 - share), (first + 1, share)]
    near = [((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1 for d in (share, 1 - share)]
    far = [(((d - 5) * d + 8) * d - 4) * _CUBIC for d in (share + 1, 2 - share)]
    return [(first - 1, far[0]), (first, near[0]), (first + 1, near[1]), (first + 2, far[1])]


def _axis_taps(place: Value, size: int, mode: str, padding: str, aligns: int) -> list[tuple[Value, Value, Value]]:
    """For each tap: an index in range, whether the tap is there, and its weight."""

    def padded(place: Value) -> Value:
        place = (
            _reflected(place, *((0, size - 1) if aligns else (-0.5, size - 0.5))) if padding == "reflection" else place
        )
        return place if padding == "zeros" else lw.clip(place, 0, size - 1)

    is_cubic = mode.endswith("cubic")
    taps = [
        (padded(tap) if is_cubic else tap, weight) for tap, weight in _taps(place if is_cubic else padded(place), mode)
    ]
    return [(index := lw.clip(tap, 0, size - 1), index == tap, weight) for tap, weight in taps]


@operator(
    "GridSample",
    mode=("linear", "bilinear", "nearest", "cubic", "bicubic"),
    padding_mode=("zeros", "border", "reflection"),
)
def grid_sample(
    x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Value:
    sizes = x.shape[2:]
    if not 1 <= len(sizes) <= 3 or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), len(sizes)):
        raise ValueError("the grid must be [batch, places…, axes], for one to three axes")
    axes = []
    for n, size in enumerate(sizes):
        share = grid[..., -1 - n, None].astype(_real(grid)) + 1
        place = share / 2 * (size - 1) if align_corners else (share * size - 1) / 2
        axes.append(_axis_taps(place, size, mode, padding_mode, align_corners))
    return _sampled(x, axes)


def _real(x: Value) -> Any:
    return np.float64 if x.dtype == np.float64 else np.float32


def _sampled(x: Value, axes: list[list[tuple[Value, Value, Value]]]) -> Value:
    """[batch, channels, places…], from each axis's taps at [batch, places…, 1]."""
    (batch, channels, *sizes), first = x.shape, axes[0][0][0]
    rows = np.moveaxis(x, 1, -1).reshape(batch * math.prod(sizes), channels)
    if len(rows) >= 2**31:
        raise ValueError("the input has 2³¹ pixels or more")
    terms = []
    for corner in itertools.product(*axes):
        indices, are_there, weights = zip(*corner, strict=True)
        row = np.arange(batch, dtype=np.float64).reshape(batch, *[1] * (first.ndim - 1))
        for index, size in zip(indices, sizes, strict=True):
            row = row * size + index.astype(np.float64)
        term = lw.take(rows, lw.reorder(row, np.int32)[..., 0], 0) * functools.reduce(
            np.multiply, weights, np.ones((), first.dtype)
        )
        terms.append(lw.where(functools.reduce(np.logical_and, are_there), term, 0))
    return np.moveaxis(functools.reduce(np.add, terms).astype(x.dtype), -1, 1)


@operator("DeformConv", passes=conv_options)
def deformable_conv(
    x: Value,
    weight: Value,
    offsets: Value,
    bias: Value = None,
    mask: Value = None,
    *,
    offset_group: int = 1,
    **attributes: Any,
) -> Value:
    """Each tap's samples become channels of a pointwise convolution."""
    options, kernel, (batch, channels, *sizes) = conv_options(x, weight, **attributes), weight.shape[2:], x.shape
    images, taps, places = batch * offset_group, math.prod(kernel), offsets.shape[2:]
    offsets = offsets.reshape(images, taps, len(kernel), *places, 1).astype(_real(x))
    tap_at, place_at, axes = np.indices(kernel).reshape(-1, taps), np.indices(places, sparse=True), []
    for n, (size, stride, step, ends) in enumerate(
        zip(sizes, options["stride"], options["dilation"], options["padding"], strict=True)
    ):
        if places[n] != (size + sum(ends) - (kernel[n] - 1) * step - 1) // stride + 1:
            raise ValueError("the offsets must have the spatial sizes of the result")
        regular = np.add.outer(tap_at[n] * step, place_at[n] * stride - ends[0])[..., None].astype(offsets.dtype)
        axes.append(_axis_taps(offsets[:, :, n] + regular, size, "linear", "zeros", 0))
    sampled = _sampled(x.reshape(images, channels // offset_group, *sizes), axes)
    sampled = sampled if mask is None else sampled * mask.reshape(images, 1, taps, *places)
    flat = weight.reshape(len(weight), weight.shape[1] * taps, *[1] * len(places))
    return lw.conv(sampled.reshape(batch, channels * taps, *places), flat, bias, groups=options["groups"])
