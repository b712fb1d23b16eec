"""What the gradients of softmax, the norms and reductions take from each group of elements."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.core.dtypes import ARITHMETIC, CONVERTIBLE, FLOAT32, promote, require
from lanewise.core.layout import order_of
from lanewise.core.reductions import LayerNormProblem, ReductionProblem
from lanewise.core.tensor import Tensor
from lanewise.kernels.statistics import STATISTICS
from lanewise.primitives.folding import Measure, plan_normalization, plan_statistics, plan_tallying
from lanewise.primitives.norms import LayerNorm
from lanewise.primitives.planner import Destination, Outcome, Planner
from lanewise.primitives.reorder import plan_copy
from lanewise.primitives.staging import as_axes, usable


def _check_sources(names: Sequence[str], tensors: Sequence[Tensor], axes: Sequence[int]) -> ReductionProblem:
    """Each has the shape of the first, or size 1 along the axes."""
    problem = ReductionProblem(tensors[0].shape, tuple(axes))
    for name, tensor in zip(names, tensors, strict=True):
        require(name, tensor.dtype, ARITHMETIC)
        if tensor.shape not in (problem.shape, problem.kept_shape):
            raise ValueError(f"{name} has shape {tensor.shape}, which does not suit {names[0]}, {problem.shape}")
    return problem


def _parts(destination: Destination, starts: Sequence[int], size: int = 1) -> list[Destination]:
    return [destination.with_tensors([t.narrow(0, start, size) for t in destination.tensors]) for start in starts]


class GroupStatistics(NamedTuple):
    """The results of a statistic, stacked along a new first axis, and at least in float32."""

    names: tuple[str, ...]
    measure: Measure
    axes: tuple[int, ...]

    def check(self, *tensors: Tensor) -> Outcome:
        problem, x = _check_sources(self.names, tensors, self.axes), tensors[0]
        shape = (STATISTICS[self.measure.statistic].results, *problem.kept_shape)
        order = (0, *(axis + 1 for axis in order_of(x.shape, x.strides)))
        return Outcome(problem, shape, order, promote([FLOAT32, *(tensor.dtype for tensor in tensors)]))

    def plan(self, planner: Planner, problem: ReductionProblem, destination: Destination, *tensors: Tensor) -> None:
        sources = [tensor.broadcast(problem.shape).insert(0) for tensor in tensors]
        results = _parts(destination, range(destination.tensor.shape[0]))
        plan_statistics(planner, self.measure, sources, [axis + 1 for axis in self.axes], results)


class GroupMap(NamedTuple):
    """A statistic of each group, and then its operation on each element. The last array gives the type."""

    names: tuple[str, ...]
    measure: Measure
    axes: tuple[int, ...]

    def check(self, *tensors: Tensor) -> Outcome:
        problem, x = _check_sources(self.names, tensors, self.axes), tensors[0]
        return Outcome(problem, x.shape, order_of(x.shape, x.strides), tensors[-1].dtype)

    def plan(self, planner: Planner, problem: ReductionProblem, destination: Destination, *tensors: Tensor) -> None:
        x, *others = (tensor.broadcast(problem.shape) for tensor in tensors)
        plan_normalization(planner, self.measure, x, self.axes, destination, others)


class LayerNormGradient(NamedTuple):
    """A matrix: the rows of x's gradient if that is wanted, and then a row each for the weight's and the bias's.

    It measures each row of x again, which costs no further pass over memory.
    """

    forward: LayerNorm
    wants_x: bool
    parameters: int

    @property
    def names(self) -> tuple[str, ...]:
        return ("dy", *self.forward.names)

    def check(self, *tensors: Tensor) -> Outcome:
        dy, x, *weight = tensors
        problem = self.forward.check(x, *weight).problem
        assert isinstance(problem, LayerNormProblem)
        require("dy", dy.dtype, CONVERTIBLE)
        if dy.shape != x.shape:
            raise ValueError(f"dy has shape {dy.shape}; it must have that of x, {x.shape}")
        rows, columns = math.prod(x.shape[: problem.axis]), math.prod(x.shape[problem.axis :])
        return Outcome(problem, (rows * self.wants_x + self.parameters, columns), (0, 1), x.dtype)

    def plan(self, planner: Planner, problem: LayerNormProblem, destination: Destination, *tensors: Tensor) -> None:
        if not tensors[0].size:
            zero = planner.reserve_workspace(1, planner.real)
            plan_statistics(planner, Measure("sum"), [zero.narrow(0, 0, 0)], [0], [Destination(zero)])
            return plan_copy(planner, zero.broadcast(destination.tensor.shape), destination)
        dy, x = (as_axes(planner, tensor, [problem.axis]) for tensor in tensors[:2])
        sources = [x, dy, *(as_axes(planner, weight, ()).broadcast(x.shape) for weight in tensors[2:])]
        statistic = "rms norm gradient" if problem.is_rms else "layer norm gradient"
        with usable(planner, destination, (0, 1), range(1), -1) as destination:
            rows = x.shape[0] * self.wants_x
            mapped, sums = (
                _parts(destination, [0] * self.wants_x, rows),
                _parts(destination, range(rows, rows + self.parameters)),
            )
            plan_tallying(planner, Measure(statistic, self.forward.epsilon(x.dtype)), sources, mapped, sums)
