"""The gradients of pools and of interpolation."""

import math
from typing import Any, NamedTuple

from lanewise.core.dtypes import ARITHMETIC, require
from lanewise.core.gradient_problems import PoolInputProblem, ResamplingInputProblem
from lanewise.core.layout import channel_order, is_channels_last
from lanewise.core.problems import PoolProblem
from lanewise.core.resampling_problems import ResamplingProblem
from lanewise.core.tensor import Tensor
from lanewise.primitives.conv_gradient import check_gradient, stand_in
from lanewise.primitives.interpolate import Interpolation, scale_of
from lanewise.primitives.planner import Destination, Outcome, Planner, sweep_of
from lanewise.primitives.pool import Pooling
from lanewise.primitives.reorder import plan_copy
from lanewise.primitives.scattering import Job, halos_of, plan_scatter

_MOST_UNROLLED = 9


def _outcome(problem: Any, shape: tuple[int, ...], like: Tensor, dy: Tensor) -> Outcome:
    return Outcome(problem, shape, channel_order(len(shape), is_channels_last(like.shape, like.strides)), dy.dtype)


class PoolingGradient(NamedTuple):
    forward: Pooling
    input_shape: tuple[int, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "dy") if self.forward.kind == "max" else ("dy",)

    def check(self, *tensors: Tensor) -> Outcome:
        require(self.names[0], tensors[0].dtype, ARITHMETIC)
        outcome = self.forward.check(stand_in(self.input_shape))
        check_gradient(tensors[-1], outcome.shape)
        return _outcome(PoolInputProblem(**vars(outcome.problem)), self.input_shape, tensors[0], tensors[-1])

    def plan(self, planner: Planner, problem: PoolProblem, destination: Destination, *tensors: Tensor) -> None:
        *sources, dy = tensors
        axes, adaptive = self.forward.windows(problem) if dy.size else (problem.axes, False)
        if (
            not sources
            and dy.shape[2:] == (1,) * len(axes)
            and tuple(a.kernel for a in axes if a.is_global) == self.input_shape[2:]
        ):
            count = math.prod(self.input_shape[2:])
            return plan_copy(planner, dy.broadcast(self.input_shape), destination.first("divide", count))
        sweeps = [sweep_of(axis, 1) for axis in axes]
        if adaptive:
            sweeps = [sweep._replace(adaptive=True, kernel=1, stride=1, is_padded=False) for sweep in sweeps]
        halos = [halo + adaptive for halo in halos_of(axes)]
        readers = math.prod(
            min(axis.out, math.ceil(axis.out / axis.size) + 1 if adaptive else math.ceil(axis.kernel / axis.stride))
            for axis in axes
        )
        divisor = None if sources else self.forward.divisor(axes, adaptive)
        job = Job(
            "gradient of pooling", dy, sweeps, halos, readers, math.prod(min(a.kernel, a.size) for a in axes), divisor
        )
        is_plain = not adaptive and all(axis.dilation == 1 and axis.after >= 0 for axis in problem.axes)
        unrolls = is_plain and math.prod(axis.kernel for axis in axes) <= _MOST_UNROLLED
        plan_scatter(planner, job._replace(unrolls=unrolls), destination, *sources)


class InterpolationGradient(NamedTuple):
    forward: Interpolation
    input_shape: tuple[int, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return ("dy",)

    def check(self, *tensors: Tensor) -> Outcome:
        (dy,), outcome = tensors, self.forward.check(stand_in(self.input_shape))
        check_gradient(dy, outcome.shape)
        return _outcome(ResamplingInputProblem(**vars(outcome.problem)), self.input_shape, dy, dy)

    def plan(self, planner: Planner, problem: ResamplingProblem, destination: Destination, *tensors: Tensor) -> None:
        scales = [scale_of(problem, axis) for axis in range(len(problem.sizes))]
        terms = 2 ** sum(scale.blends for scale in scales)
        readers = terms * math.prod(math.ceil(scale.out / scale.size) for scale in scales)
        halos = [1 + 2 * scale.blends for scale in scales]
        plan_scatter(planner, Job("gradient of interpolation", tensors[0], scales, halos, readers, terms), destination)
