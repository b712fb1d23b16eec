"""Concatenation and channel shuffles, which are copies between views."""

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.core.dtypes import ARITHMETIC, DType, promote
from lanewise.core.layout import order_of
from lanewise.core.resampling_problems import ConcatProblem, ShuffleProblem
from lanewise.core.tensor import Tensor
from lanewise.primitives.planner import Destination, Outcome, Planner
from lanewise.primitives.reorder import plan_copy


class Concatenation(NamedTuple):
    axis: int
    inputs: int

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"arrays[{index}]" for index in range(self.inputs))

    def check(self, *tensors: Tensor) -> Outcome:
        first = tensors[0].shape
        if not -len(first) <= self.axis < len(first):
            raise ValueError(f"axis is {self.axis}, but arrays[0] has shape {first}; it must be one of those axes")
        axis = self.axis % len(first)
        before, after = first[:axis], first[axis + 1 :]
        for name, (_, shape, *_) in zip(self.names, tensors, strict=True):
            if (len(shape), shape[:axis], shape[axis + 1 :]) != (len(first), before, after):
                raise ValueError(f"{name} has shape {shape}; it must match arrays[0] {first}, but for axis {axis}")
        shape = (*before, sum(tensor.shape[axis] for tensor in tensors), *after)
        largest = max(tensors, key=lambda tensor: tensor.size)
        problem = ConcatProblem(tuple(tensor.shape for tensor in tensors), axis)
        order = order_of(largest.shape, largest.strides)
        return Outcome(problem, shape, order, self._dtype([tensor.dtype for tensor in tensors]), only_moves=True)

    def _dtype(self, dtypes: Sequence[DType]) -> DType:
        for name, dtype in zip(self.names, dtypes, strict=True):
            if dtype != dtypes[0] and not (dtype in ARITHMETIC and dtypes[0] in ARITHMETIC):
                raise TypeError(
                    f"{name} is {dtype.name}, but arrays[0] is {dtypes[0].name}; only floats of 16 bits or more mix"
                )
        return promote(dtypes)

    def plan(self, planner: Planner, problem: ConcatProblem, destination: Destination, *tensors: Tensor) -> None:
        start, axis = 0, problem.axis
        for tensor in tensors:
            parts = [whole.narrow(axis, start, tensor.shape[axis]) for whole in destination.tensors]
            plan_copy(planner, tensor, destination.with_tensors(parts))
            start += tensor.shape[axis]


class ChannelShuffle(NamedTuple):
    groups: int

    @property
    def names(self) -> tuple[str, ...]:
        return ("x",)

    def check(self, *tensors: Tensor) -> Outcome:
        (x,) = tensors
        if len(x.shape) < 2:
            raise ValueError(f"x has shape {x.shape}; it must be [batch, channels] and any further axes")
        if x.shape[1] % self.groups:
            raise ValueError(f"groups is {self.groups}; it must divide the {x.shape[1]} channels of x {x.shape}")
        order = order_of(x.shape, x.strides)
        return Outcome(ShuffleProblem(x.shape, self.groups), x.shape, order, x.dtype, only_moves=True)

    def plan(self, planner: Planner, problem: ShuffleProblem, destination: Destination, *tensors: Tensor) -> None:
        (x,), members = tensors, problem.shape[1] // self.groups
        source = x.split(1, self.groups, members).transpose(0, 2, 1, *range(3, len(x.shape) + 1))
        plan_copy(planner, source, destination.view(lambda tensor: tensor.split(1, members, self.groups)))
