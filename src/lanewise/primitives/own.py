"""A user's kernel: checks the arguments against its signature, and shares the leading axes between threads."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lanewise.codegen.kernel import Runtime
from lanewise.core.dtypes import ARITHMETIC, require
from lanewise.core.tensor import Tensor, merge_axes
from lanewise.kernels.own import EachPlace, Own
from lanewise.primitives.planner import CYCLES_PER_THREAD, Destination, Outcome, Planner, view_of

_CYCLES_PER_VECTOR = 4


@dataclass(frozen=True)
class OwnProblem:
    driver: ClassVar[str] = "kernel"
    name: str
    leading: tuple[int, ...]
    sizes: tuple[tuple[str, int], ...]

    def __str__(self) -> str:
        return f"{self.name}:{'x'.join(map(str, [*self.leading, *dict(self.sizes).values()]))}"


class OwnKernel(NamedTuple):
    body: Callable[..., Any]
    names: tuple[str, ...]
    axes: tuple[tuple[str, ...], ...]
    """The names of each argument's last axes, and last the result's."""

    def check(self, *tensors: Tensor) -> Outcome:
        sizes: dict[str, int] = {}
        leadings = []
        for name, axes, tensor in zip(self.names, self.axes, tensors, strict=False):
            require(name, tensor.dtype, ARITHMETIC)
            rank = len(tensor.shape) - len(axes)
            own = zip(axes, tensor.shape[rank:], strict=True)
            if rank < 0 or any(sizes.setdefault(axis, size) != size for axis, size in own):
                wanted = ", ".join(f"{axis}={sizes[axis]}" if axis in sizes else axis for axis in axes)
                raise ValueError(f"{name} has shape {tensor.shape}; it must end in ({wanted})")
            leadings.append(tensor.shape[:rank])
        try:
            leading = np.broadcast_shapes(*leadings)
        except ValueError:
            raise ValueError(
                f"the leading axes of {', '.join(self.names)} are {leadings}; they must broadcast"
            ) from None
        shape = (*leading, *(sizes[axis] for axis in self.axes[-1]))
        problem = OwnProblem(self.body.__name__, leading, tuple(sizes.items()))
        return Outcome(problem, shape, tuple(range(len(shape))), tensors[0].dtype)

    def plan(self, planner: Planner, problem: OwnProblem, destination: Destination, *tensors: Tensor) -> None:
        sizes, rank, places = dict(problem.sizes), len(problem.leading), math.prod(problem.leading)
        shapes = [tuple(sizes[axis] for axis in axes) for axes in self.axes]
        parts = [tensor.broadcast((*problem.leading, *shape)) for tensor, shape in zip(tensors, shapes, strict=False)]
        parts = [part.insert(rank) if len(part.shape) == rank else part for part in (*parts, *destination.tensors)]
        parts = merge_axes(parts, 0, rank)
        leading = parts[-1].shape[: -max(1, len(shapes[-1]))]
        cycles = _CYCLES_PER_VECTOR * (1 + math.prod(sizes.values()) / planner.target.lanes)
        block = math.ceil(CYCLES_PER_THREAD / cycles)
        spec = Own(
            tuple(map(Runtime, leading)),
            Runtime(block),
            Runtime(places),
            tuple(view_of(part, -1) for part in parts[: len(tensors)]),
            tuple(tuple(map(Runtime, shape)) for shape in shapes),
            destination.with_tensors(parts[len(tensors) :]).epilogue(-1),
        )
        tasks = math.ceil(places / block)
        planner.add(EachPlace(self.body), spec, tasks=tasks, cycles=places * cycles, description=problem.name)
