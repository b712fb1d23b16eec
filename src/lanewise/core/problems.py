"""What a call computes, apart from its data. `str(problem)` is its benchdnn problem string."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Protocol

from lanewise.core.dtypes import CONVERTIBLE, FLOAT32, INT8, INT32, DType
from lanewise.core.window import Axis

PoolKind = Literal["max", "avg_p", "avg_np", "adaptive"]  # avg_p counts the padding, avg_np does not

_SHORT_NAMES = ("f64", "f32", "bf16", "f16", "f8_e4m3", "f8_e5m2", "f4_e2m1", "s32", "s8", "u8", "s4", "u4")
TYPES = dict(zip(_SHORT_NAMES, CONVERTIBLE, strict=True))
TYPE_NAMES = {dtype: name for name, dtype in TYPES.items()}


class Types(NamedTuple):
    """A problem's element types."""

    source: DType = FLOAT32
    weights: DType = FLOAT32  # the source's, for an operator that has none
    destination: DType = FLOAT32
    group_size: int | None = None  # of the weights that share a scale

    @classmethod
    def read(cls, text: str, has_weights: bool, group_size: int | None = None) -> Types:
        """From one name, or from `source:destination`, or from `source:weights:destination`."""
        names = text.split(":")
        if len(names) not in (1, 2 + has_weights) or not set(names) <= set(TYPES):
            form = "source:weights:destination" if has_weights else "source:destination"
            raise ValueError(f"dtype is {text!r}; give one type, or {form}, from {', '.join(TYPES)}")
        source, *others = (TYPES[name] for name in names)
        if not others:
            others = [INT8, INT32] if has_weights and source.kind != "float" else [source]
        types = cls(source, others[0] if has_weights else source, others[-1], group_size)
        if group_size and not types.are_scaled:
            raise ValueError(f"a group size needs quantised weights, as in f32:s4:f32, but dtype is {text!r}")
        return types

    def text(self, has_weights: bool) -> str:
        names = [TYPE_NAMES[dtype] for dtype in (self.source, *[self.weights] * has_weights, self.destination)]
        return names[0] if Types.read(names[0], has_weights)[:3] == self[:3] else ":".join(names)

    @property
    def are_scaled(self) -> bool:
        """Of a product: its weights are quantised. Plain integers have a sum in s32."""
        return self.weights.bits <= 8 and self.destination != INT32


ALL_FLOAT32 = Types()


def _window_text(axes: tuple[Axis, ...]) -> str:
    return "".join(
        f"_i{name}{axis.size}o{name}{axis.out}k{name}{axis.kernel}"
        f"s{name}{axis.stride}d{name}{axis.dilation - 1}p{name}{axis.before}"
        for name, axis in zip("dhw"[-len(axes) :], axes, strict=True)
    )


def shape_text(shape: tuple[int, ...]) -> str:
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
        return f"{shape_text(self.a_shape)}:{shape_text(self.b_shape)}"


@dataclass(frozen=True)
class PoolProblem:
    """Adaptive pooling reads only `size` and `out` of each axis."""

    driver: ClassVar[str] = "pool"
    batch: int
    channels: int
    axes: tuple[Axis, ...]
    kind: PoolKind = "max"

    @property
    def flags(self) -> dict[str, str]:
        return {"alg": self.kind}

    def __str__(self) -> str:
        return f"mb{self.batch}ic{self.channels}" + _window_text(self.axes)


@dataclass(frozen=True)
class ReorderProblem:
    """`source` and `destination` are plain format tags, such as "acdb"."""

    driver: ClassVar[str] = "reorder"
    shape: tuple[int, ...]
    source: str
    destination: str

    @property
    def flags(self) -> dict[str, str]:
        return {"stag": self.source, "dtag": self.destination}

    def __str__(self) -> str:
        return shape_text(self.shape)


class Problem(Protocol):
    """`lanewise bench DRIVER STR` replays it. It may have `flags`, and a product has `multiply_adds`."""

    driver: ClassVar[str]


def has_weights(problem: Problem) -> bool:
    return problem.driver in ("conv", "deconv", "ip", "matmul")


def flags_of(problem: Problem, types: Types = ALL_FLOAT32) -> dict[str, str]:
    """The options of `lanewise bench` that say what a problem's string leaves out."""
    flags = dict(getattr(problem, "flags", {}))
    if types != ALL_FLOAT32:
        flags["dtype"] = types.text(has_weights(problem))
    return flags | {"group-size": str(types.group_size)} if types.group_size else flags


def has_layout(problem: Problem) -> bool:
    """Its arrays are images, whose channels come first or last."""
    forward = problem.driver.partition("_")[0]
    return forward in ("conv", "deconv", "pool", "resampling", "concat", "shuffle", "gnorm", "bnorm", "lrn")
