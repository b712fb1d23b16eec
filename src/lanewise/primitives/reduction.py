"""Reductions and softmax."""

import math
from typing import NamedTuple

from lanewise.core.dtypes import ARITHMETIC, CONVERTIBLE, require
from lanewise.core.layout import order_of
from lanewise.core.reductions import ReductionProblem, SoftmaxProblem
from lanewise.core.tensor import Tensor
from lanewise.kernels.statistics import STATISTICS
from lanewise.primitives.folding import Measure, plan_normalization, plan_reduction
from lanewise.primitives.planner import Destination, Outcome, Planner


def _axis_of(axis: int, x: Tensor) -> int:
    """As in PyTorch, an array without axes counts as having one."""
    rank = max(len(x.shape), 1)
    if not -rank <= axis < rank:
        raise ValueError(f"axis is {axis}, but x has shape {x.shape}; it must be from {-rank} to {rank - 1}")
    return axis % rank


class Reduce(NamedTuple):
    operation: str
    axes: tuple[int, ...] | None
    keepdims: bool
    p: float

    @property
    def names(self) -> tuple[str, ...]:
        return ("x",)

    def check(self, *tensors: Tensor) -> Outcome:
        (x,) = tensors
        only_selects = self.operation in ("min", "max")
        require("x", x.dtype, CONVERTIBLE if only_selects else ARITHMETIC)
        axes = range(len(x.shape)) if self.axes is None else [_axis_of(axis, x) for axis in self.axes]
        if len(set(axes)) < len(axes):
            raise ValueError(f"axis is {self.axes}, which names an axis twice")
        problem = ReductionProblem(x.shape, tuple(sorted(axes)) if x.shape else (), self.operation, self.p)
        has_no_identity = only_selects or (self.operation == "norm" and (self.p < 0 or self.p == math.inf))
        if has_no_identity and not all(x.shape[axis] for axis in problem.axes):
            raise ValueError(f"x has shape {x.shape}, so axis names an empty axis, which has no {self.operation}")
        kept = [axis for axis in range(len(x.shape)) if self.keepdims or axis not in problem.axes]
        order = tuple(kept.index(axis) for axis in order_of(x.shape, x.strides) if axis in kept)
        return Outcome(problem, tuple(problem.kept_shape[axis] for axis in kept), order, x.dtype)

    def plan(self, planner: Planner, problem: ReductionProblem, destination: Destination, *tensors: Tensor) -> None:
        for axis in () if self.keepdims else problem.axes:
            destination = destination.with_tensors([tensor.insert(axis) for tensor in destination.tensors])
        special = f"{self.operation} {self.p:.17g}"
        measure = Measure(special if special in STATISTICS else self.operation, self.p)
        plan_reduction(planner, measure, tensors[0], problem.axes, destination)


class Softmax(NamedTuple):
    axis: int
    is_log: bool

    @property
    def names(self) -> tuple[str, ...]:
        return ("x",)

    def check(self, *tensors: Tensor) -> Outcome:
        (x,) = tensors
        require("x", x.dtype, ARITHMETIC)
        problem = SoftmaxProblem(x.shape, _axis_of(self.axis, x), self.is_log)
        return Outcome(problem, x.shape, order_of(x.shape, x.strides), x.dtype)

    def plan(self, planner: Planner, problem: SoftmaxProblem, destination: Destination, *tensors: Tensor) -> None:
        measure = Measure("log_softmax" if self.is_log else "softmax")
        plan_normalization(planner, measure, tensors[0], [problem.axis], destination)
