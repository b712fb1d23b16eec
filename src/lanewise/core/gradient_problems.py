"""The backward passes of problems. Each has its forward problem's sizes and string, and a driver of its own."""

from dataclasses import dataclass
from typing import ClassVar

from lanewise.core.problems import ConvProblem, LinearProblem, PoolProblem
from lanewise.core.resampling_problems import ResamplingProblem


@dataclass(frozen=True)
class ConvInputProblem(ConvProblem):
    driver: ClassVar[str] = "conv_input"


@dataclass(frozen=True)
class ConvWeightProblem(ConvProblem):
    driver: ClassVar[str] = "conv_weight"


@dataclass(frozen=True)
class LinearInputProblem(LinearProblem):
    driver: ClassVar[str] = "ip_input"


@dataclass(frozen=True)
class LinearWeightProblem(LinearProblem):
    driver: ClassVar[str] = "ip_weight"


@dataclass(frozen=True)
class PoolInputProblem(PoolProblem):
    driver: ClassVar[str] = "pool_input"


@dataclass(frozen=True)
class ResamplingInputProblem(ResamplingProblem):
    driver: ClassVar[str] = "resampling_input"
