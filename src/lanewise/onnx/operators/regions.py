"""NumPy steps that read or write regions of an image: a pool's positions, unpooling, folding and RoiAlign."""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.onnx import types
from lanewise.onnx.operators.table import Ints, Value, operator
from lanewise.onnx.operators.windows import AUTO_PADS, pool_options
from lanewise.onnx.schemas import LAST_OPSET

_MOST_SAMPLES = 2**20


def _taps(sizes: Ints, places: Ints, options: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
    """For each tap of a window: the places where it lies in the image, and the pixels that it lies on there."""
    for tap in np.ndindex(*options["kernel_size"]):
        pairs = []
        for n, (size, count) in enumerate(zip(sizes, places, strict=True)):
            stride, start = options["stride"][n], tap[n] * options["dilation"][n] - options["padding"][n][0]
            first = max(0, -(start // stride))
            end = max(first, min(count, (size - 1 - start) // stride + 1))
            pairs.append((slice(first, end), slice(start + first * stride, start + end * stride, stride)))
        yield (..., *(pair[0] for pair in pairs)), (..., *(pair[1] for pair in pairs))


@operator("MaxPool", "numpy", of=types.FLOATS | types.BYTES, outputs=2, passes=pool_options, auto_pad=AUTO_PADS)
def max_pool_with_positions(x: Value, *, storage_order: int = 0, **attributes: Any) -> Value:
    options, sizes = pool_options(x, **attributes), x.shape[2:]
    y, pixels = (
        lw.max_pool(x, **options),
        np.arange(math.prod(sizes)).reshape(sizes, order="F" if storage_order else "C"),
    )
    found = np.zeros(y.shape, np.int64)
    for places, read in reversed(list(_taps(sizes, y.shape[2:], options))):  # the first of equal ones wins
        np.copyto(found[places], pixels[read], where=(x[read] == y[places]) | (x[read] != x[read]))
    return y, found + pixels.size * np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(sizes))


@operator("MaxUnpool", "numpy", static="shape")
def max_unpool(
    x: Value, positions: Value, shape: Ints | None = None, *, kernel_shape: Ints, strides: Ints = (), pads: Ints = ()
) -> Value:
    options = pool_options(x, kernel_shape=kernel_shape, strides=strides, pads=pads)
    axes = zip(x.shape[2:], kernel_shape, options["stride"], options["padding"], strict=True)
    y = np.zeros(shape or (*x.shape[:2], *((n - 1) * step + taps - sum(ends) for n, taps, step, ends in axes)), x.dtype)
    if positions.shape != x.shape or np.any(positions < 0):
        raise IndexError("each value needs one position, which is not negative")
    y.reshape(-1)[positions] = x
    return y


@operator("Col2Im", "numpy", static="sizes kernel")
def fold(x: Value, sizes: Ints, kernel: Ints, *, dilations: Ints = (), pads: Ints = (), strides: Ints = ()) -> Value:
    options = pool_options(x, kernel_shape=kernel, strides=strides, dilations=dilations, pads=pads)
    if min(*kernel, *options["stride"], *options["dilation"]) < 1:
        raise ValueError("the block's sizes, strides and dilations must be positive")
    axes = zip(sizes, kernel, options["stride"], options["dilation"], options["padding"], strict=True)
    counts = [(size + sum(ends) - (taps - 1) * gap - 1) // step + 1 for size, taps, step, gap, ends in axes]
    batch, rows, _ = x.shape
    blocks = x.reshape(batch, rows // math.prod(kernel), math.prod(kernel), *counts)
    y = np.zeros((*blocks.shape[:2], *sizes), x.dtype)
    for tap, (places, written) in enumerate(_taps(sizes, counts, options) if x.size else ()):
        y[written] += blocks[:, :, tap][places]
    return y


def _samples(start: float, length: float, bins: int, ratio: int, size: int) -> list[tuple[Value, Value]]:
    """Along one axis, the two pixels of each bin's samples, with their weights."""
    count = max(ratio if ratio > 0 else math.ceil(length / bins), 0)
    if count * bins > _MOST_SAMPLES:
        raise ValueError(f"a region has more than {_MOST_SAMPLES} samples along an axis")
    places = start + (np.arange(bins * count) + 0.5) * (length / (bins * count or 1))
    is_near, places = (places >= -1) & (places <= size), places.clip(0, size - 1)
    low = places.astype(np.intp)
    return [(low, (1 - (places - low)) * is_near), (np.minimum(low + 1, size - 1), (places - low) * is_near)]


def _align(
    x: Value,
    regions: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    (_, channels, *sizes), bins = x.shape, (output_height, output_width)
    if regions.shape != (len(images), 4) or images.ndim != 1 or np.any((images < 0) | (images >= len(x))):
        raise IndexError(f"each region needs four numbers, and the index of one of the {len(x)} images")
    is_shifted, real = coordinate_transformation_mode == "half_pixel", np.promote_types(x.dtype, np.float32)
    corners = regions[:, ::-1].astype(real) * spatial_scale - 0.5 * is_shifted
    y = np.zeros((len(regions), channels, *bins), x.dtype)
    for n, (ends, starts) in enumerate(corners.reshape(-1, 2, 2)):
        lengths = ends - starts if is_shifted else np.maximum(ends - starts, 1)
        rows, columns = map(_samples, starts, lengths, bins, [sampling_ratio] * 2, sizes)
        terms = [x[images[n]][:, i[:, None], j] * np.outer(a, b).astype(real) for i, a in rows for j, b in columns]
        if terms[0].size:
            grouped = np.reshape(terms, (4, channels, bins[0], len(rows[0][0]) // bins[0], bins[1], -1))
            y[n] = grouped.sum(0).mean((2, 4)) if mode == "avg" else grouped.max((0, 3, 5))
    return y


_CHOICES: Any = {"mode": ("avg", "max"), "coordinate_transformation_mode": ("half_pixel", "output_half_pixel")}
for _first, _last, _default in (0, 15, "output_half_pixel"), (16, LAST_OPSET, "half_pixel"):
    _add = operator("RoiAlign", "numpy", since=_first, until=_last, **_CHOICES)
    _add(functools.partial(_align, coordinate_transformation_mode=_default))
