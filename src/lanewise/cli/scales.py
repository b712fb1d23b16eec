"""The scales of a quantised product, chosen so that its sums are near 1 and its result fills its type."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.data import Array
from lanewise.core.problems import Types

_LARGEST_RESULT = 6
_lw: Any = lw


class Scales:
    """`source` and `destination` are None for floats. `weights` has one for each channel, or for each group."""

    def __init__(
        self, types: Types, shape: tuple[int, ...], channel_axis: int, depth: int, generator: np.random.Generator
    ) -> None:
        self.types = types
        self.source = None if types.source.kind == "float" else np.float32(2.0 ** (1 - types.source.bits) * 0.9)
        self.destination = None
        if types.destination.kind != "float":
            self.destination = np.float32(_LARGEST_RESULT / types.destination.integer_range[1])
        if types.group_size:
            self.axis = 1 if channel_axis == 0 else len(shape) - 2
            groups = -(-shape[self.axis] // types.group_size)
            scales_shape = (*shape[: self.axis], groups, *shape[self.axis + 1 :])
        else:
            self.axis = channel_axis % len(shape)
            scales_shape = (shape[self.axis],)
        typical_weight = 1 if types.weights.kind == "float" else 2 ** (types.weights.bits - 2)
        spread = generator.uniform(0.5, 1.5, scales_shape)
        self.weights = (spread / typical_weight / math.sqrt(max(depth, 1))).astype(np.float32)

    def quantized(self, x: Array, weight: Array) -> tuple[Any, Any]:
        return (
            x if self.source is None else _lw.Quantized(x, self.source),
            _lw.Quantized(weight, self.weights, axis=self.axis, group_size=self.types.group_size),
        )

    def real(self, x: Array, weight: Array) -> tuple[Array, Array]:
        """The values that the operands stand for, in float64."""
        if self.types.group_size:
            scales = self.weights.take(np.arange(weight.shape[self.axis]) // self.types.group_size, self.axis)
        else:
            scales = self.weights.reshape(-1, *[1] * (weight.ndim - 1 - self.axis))
        return x.astype(np.float64) * (self.source or 1), weight.astype(np.float64) * scales
