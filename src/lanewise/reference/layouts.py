"""The flat buffer of any layout, by reshaping and transposing its indices. Values keep their bits."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.core.layout import parse_layout


def to_buffer(x: NDArray[Any], tag: str) -> NDArray[Any]:
    places = _places(x.shape, tag)
    buffer = np.zeros(places.size, x.dtype)
    buffer[places[tuple(map(slice, x.shape))]] = x
    return buffer


def from_buffer(buffer: NDArray[Any], shape: Sequence[int], tag: str) -> NDArray[Any]:
    return np.asarray(buffer[_places(shape, tag)[tuple(map(slice, shape))]])


def _places(shape: Sequence[int], tag: str) -> NDArray[np.intp]:
    """Where in the buffer each element of the padded array is."""
    order, blocks = parse_layout(tag, len(shape))
    whole = [math.prod(block.size for block in blocks if block.axis == axis) for axis in range(len(shape))]
    counts = [math.ceil(size / block) for size, block in zip(shape, whole, strict=True)]
    axes, sizes = [*order, *(b.axis for b in blocks)], [*(counts[axis] for axis in order), *(b.size for b in blocks)]
    stored = np.arange(math.prod(sizes)).reshape(sizes)
    padded = [count * block for count, block in zip(counts, whole, strict=True)]
    return stored.transpose(np.argsort(axes, kind="stable").tolist()).reshape(padded)
