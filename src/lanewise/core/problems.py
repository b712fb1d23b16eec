"""What a call computes, apart from its data. `str(problem)` is its benchdnn problem string."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from lanewise.core.window import Axis

PoolKind = Literal["max", "avg_p", "avg_np", "adaptive"]  # avg_p counts the padding, avg_np does not


def _window_text(axes: tuple[Axis, ...]) -> str:
    return "".join(
        f"_i{name}{axis.size}o{name}{axis.out}k{name}{axis.kernel}"
        f"s{name}{axis.stride}d{name}{axis.dilation - 1}p{name}{axis.before}"
        for name, axis in zip("dhw"[-len(axes) :], axes, strict=True)
    )


def _shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


@dataclass(frozen=True)
class ConvProblem:
    driver: ClassVar[str] = "conv"
    batch: int
    in_channels: int
    out_channels: int
    groups: int
    axes: tuple[Axis, ...]

    @property
    def multiply_adds(self) -> int:
        """Taps that fall in the padding count too."""
        per_channel_pair = math.prod(axis.out * axis.kernel for axis in self.axes)
        return self.batch * self.out_channels * (self.in_channels // self.groups) * per_channel_pair

    def __str__(self) -> str:
        return f"g{self.groups}mb{self.batch}ic{self.in_channels}oc{self.out_channels}" + _window_text(self.axes)


@dataclass(frozen=True)
class LinearProblem:
    driver: ClassVar[str] = "ip"
    batch: int
    in_features: int
    out_features: int

    @property
    def multiply_adds(self) -> int:
        return self.batch * self.in_features * self.out_features

    def __str__(self) -> str:
        return f"mb{self.batch}ic{self.in_features}oc{self.out_features}"


@dataclass(frozen=True)
class MatmulProblem:
    """Both shapes have the same rank, at least 2."""

    driver: ClassVar[str] = "matmul"
    a_shape: tuple[int, ...]
    b_shape: tuple[int, ...]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(b if a == 1 else a for a, b in zip(self.a_shape[:-2], self.b_shape[:-2], strict=True))

    @property
    def multiply_adds(self) -> int:
        return math.prod(self.batch_shape) * math.prod(self.a_shape[-2:]) * self.b_shape[-1]

    def __str__(self) -> str:
        return f"{_shape_text(self.a_shape)}:{_shape_text(self.b_shape)}"


@dataclass(frozen=True)
class PoolProblem:
    """Adaptive pooling reads only `size` and `out` of each axis."""

    driver: ClassVar[str] = "pool"
    batch: int
    channels: int
    axes: tuple[Axis, ...]
    kind: PoolKind = "max"

    def __str__(self) -> str:
        return f"mb{self.batch}ic{self.channels}" + _window_text(self.axes)


@dataclass(frozen=True)
class ReorderProblem:
    """`source` and `destination` are plain format tags, such as "acdb"."""

    driver: ClassVar[str] = "reorder"
    shape: tuple[int, ...]
    source: str
    destination: str

    def __str__(self) -> str:
        return _shape_text(self.shape)


Problem = ConvProblem | LinearProblem | MatmulProblem | PoolProblem | ReorderProblem
