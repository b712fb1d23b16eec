"""What the operators that enlarge, join and permute tensors compute. `str(problem)` is as benchdnn spells it."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from lanewise.core.problems import ConvProblem

Sampling = Literal["nearest", "nearest-exact", "linear"]


@dataclass(frozen=True)
class DeconvProblem(ConvProblem):
    """Its axes are transposed. Output padding counts as less padding `after`."""

    driver: ClassVar[str] = "deconv"

    @property
    def multiply_adds(self) -> int:
        """Products that the padding crops count too."""
        per_channel_pair = math.prod(axis.size * axis.kernel for axis in self.axes)
        return self.batch * self.out_channels * (self.in_channels // self.groups) * per_channel_pair


@dataclass(frozen=True)
class ResamplingProblem:
    driver: ClassVar[str] = "resampling"
    batch: int
    channels: int
    sizes: tuple[int, ...]
    outs: tuple[int, ...]
    sampling: Sampling = "nearest"
    align_corners: bool = False
    scale_factors: tuple[float, ...] | None = None
    """They place the outputs, if they are given. Else the ratios of the sizes do."""

    @property
    def flags(self) -> dict[str, str]:
        factors = {"scale-factor": "x".join(map(str, self.scale_factors))} if self.scale_factors else {}
        return {"alg": self.sampling + "-aligned" * self.align_corners, **factors}

    def __str__(self) -> str:
        axes = zip("dhw"[-len(self.sizes) :], self.sizes, self.outs, strict=True)
        return f"mb{self.batch}ic{self.channels}" + "".join(f"_i{name}{size}o{name}{out}" for name, size, out in axes)


@dataclass(frozen=True)
class ConcatProblem:
    driver: ClassVar[str] = "concat"
    shapes: tuple[tuple[int, ...], ...]
    axis: int

    @property
    def flags(self) -> dict[str, str]:
        return {"axis": str(self.axis)}

    def __str__(self) -> str:
        return ":".join("x".join(map(str, shape)) for shape in self.shapes)


@dataclass(frozen=True)
class ShuffleProblem:
    driver: ClassVar[str] = "shuffle"
    shape: tuple[int, ...]
    groups: int

    @property
    def flags(self) -> dict[str, str]:
        return {"groups": str(self.groups)}

    def __str__(self) -> str:
        return "x".join(map(str, self.shape))
