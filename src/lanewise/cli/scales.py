"""The scales of a quantised product, chosen so that its sums are near 1 and its result fills its type."""

import math
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.data import Array
from lanewise.core.dtypes import DType
from lanewise.core.problems import Types

_LARGEST_RESULT = 6


def _typical(dtype: DType) -> float:
    return 1 if dtype.kind == "float" else dtype.largest / 2


class Scales:
    """`source` and `destination` are None for wide types. `weights` has one for each channel or group."""

    def __init__(
        self, types: Types, shape: tuple[int, ...], channel_axis: int, depth: int, generator: np.random.Generator
    ) -> None:
        self.types = types
        self.source = None if types.source.bits > 8 else np.float32(0.9 / _typical(types.source))
        self.destination = None
        if types.destination.bits <= 8:
            self.destination = np.float32(_LARGEST_RESULT / types.destination.largest)
        if types.group_size:
            self.axis = 1 if channel_axis == 0 else len(shape) - 2
            groups = -(-shape[self.axis] // types.group_size)
            scales_shape = (*shape[: self.axis], groups, *shape[self.axis + 1 :])
        else:
            self.axis = channel_axis % len(shape)
            scales_shape = (shape[self.axis],)
        spread = generator.uniform(0.5, 1.5, scales_shape)
        self.weights = (spread / _typical(types.weights) / math.sqrt(max(depth, 1))).astype(np.float32)

    def quantized(self, x: Array, weight: Array) -> tuple[Any, Any]:
        return (
            x if self.source is None else lw.Quantized(x, self.source),
            lw.Quantized(weight, self.weights, axis=self.axis, group_size=self.types.group_size),
        )

    def real(self, x: Array, weight: Array) -> tuple[Array, Array]:
        """The values that the operands stand for, in float64."""
        if self.types.group_size:
            scales = self.weights.take(np.arange(weight.shape[self.axis]) // self.types.group_size, self.axis)
        else:
            scales = self.weights.reshape(-1, *[1] * (weight.ndim - 1 - self.axis))
        return x.astype(np.float64) * (self.source or 1), weight.astype(np.float64) * scales
