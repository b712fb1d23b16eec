"""Lookups along one axis, as in a table of embeddings."""

import math
from typing import NamedTuple

from lanewise.codegen.kernel import Runtime
from lanewise.core.dtypes import ARITHMETIC, INT32, WORD, dtype_named, require
from lanewise.core.layout import dense_strides, order_of, tag_of
from lanewise.core.problems import ReorderProblem
from lanewise.core.program import IDENTITY
from lanewise.core.tensor import Tensor, merge_axes
from lanewise.kernels.map import Mapping
from lanewise.kernels.take import IndexSearch, Scattering, Taking, find_stray_index, map_taken, scatter_add
from lanewise.primitives.planner import Destination, Outcome, Planner, box_blocks, count_blocks, view_of
from lanewise.primitives.reorder import TASK_ELEMENTS, plan_copy, plan_zeros
from lanewise.primitives.staging import as_axes

INT64 = dtype_named("int64", 8)


def _as_copy(shape: tuple[int, ...]) -> ReorderProblem:
    tag = tag_of(tuple(range(len(shape))))
    return ReorderProblem(shape, tag, tag)


def _as_bits(tensor: Tensor) -> Tensor:
    return tensor._replace(dtype=tensor.dtype.as_bits)


def _as_integers(indices: Tensor) -> Tensor:
    return indices._replace(dtype=WORD) if indices.dtype == INT32 else indices


class Take(NamedTuple):
    axis: int

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "indices")

    def check(self, *tensors: Tensor) -> Outcome:
        x, indices = tensors
        require("indices", indices.dtype, (INT32, INT64))
        shape = (*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :])
        return Outcome(_as_copy(shape), shape, tuple(range(len(shape))), x.dtype, only_moves=True, values=1)

    def plan(self, planner: Planner, problem: ReorderProblem, destination: Destination, *tensors: Tensor) -> None:
        (x, indices), shape, axis = tensors, problem.shape, self.axis
        if x.dtype == destination.tensor.dtype and destination.program == IDENTITY:
            x, destination = _as_bits(x), destination.view(_as_bits)
        source = x.restride(shape, (*x.strides[:axis], *[0] * len(indices.shape), *x.strides[axis + 1 :]))
        indices = indices.restride(shape, (*[0] * axis, *indices.strides, *[0] * (len(x.shape) - axis - 1)))
        # Lanes lie along the result's innermost axis on which the index stays the same.
        order = [each for each in order_of(shape, destination.tensor.strides) if shape[each] > 1]
        steady = [each for each in order if not indices.strides[each]][-1:]
        order = [each for each in order if each not in steady] + steady
        parts = [tensor.transpose(*order) for tensor in (source, _as_integers(indices), *destination.tensors)]
        parts = parts if steady else [tensor.insert(len(order)) for tensor in parts]
        source, indices, *written = merge_axes(parts, 0, len(parts[0].shape) - (not steady))
        block = box_blocks(source.shape, TASK_ELEMENTS, planner.target.lanes)
        epilogue = destination.with_tensors(written).epilogue(-1)
        mapping = Mapping(
            tuple(map(Runtime, source.shape)), tuple(map(Runtime, block)), view_of(source, -1), epilogue, False
        )
        spec = Taking(mapping, view_of(indices), Runtime(x.shape[axis]), Runtime(x.strides[axis]))
        cycles = math.prod(source.shape[:-1]) * (8 + 3 * math.ceil(source.shape[-1] / planner.target.lanes))
        planner.add(map_taken, spec, tasks=count_blocks(source.shape, block), cycles=cycles, description="look up rows")


class ScatterAdd(NamedTuple):
    """The gradient of a lookup along an axis of this size."""

    axis: int
    size: int

    @property
    def names(self) -> tuple[str, ...]:
        return ("dy", "indices")

    def check(self, *tensors: Tensor) -> Outcome:
        (dy, indices), stop = tensors, self.axis + len(tensors[1].shape)
        require("dy", dy.dtype, ARITHMETIC)
        require("indices", indices.dtype, (INT32, INT64))
        if stop > len(dy.shape) or dy.shape[self.axis : stop] != indices.shape:
            raise ValueError(
                f"dy has shape {dy.shape}; from axis {self.axis} on it must have {indices.shape}, as indices"
            )
        shape = (*dy.shape[: self.axis], self.size, *dy.shape[stop:])
        return Outcome(_as_copy(shape), shape, tuple(range(len(shape))), dy.dtype, values=1)

    def plan(self, planner: Planner, problem: ReorderProblem, destination: Destination, *tensors: Tensor) -> None:
        (dy, indices), axis, result = tensors, self.axis, destination.tensor
        shape = math.prod(problem.shape[:axis]), self.size, math.prod(problem.shape[axis + 1 :])
        dense = dense_strides(problem.shape, tuple(range(len(problem.shape))))
        is_direct = (destination.program, result.dtype) == (IDENTITY, planner.real)
        is_direct &= (
            result.broadcast(result.shape).strides
            == result.restride(result.shape, dense).broadcast(result.shape).strides
        )
        sums = result if is_direct else planner.reserve_workspace(result.size, planner.real)
        if not dy.size:
            plan_zeros(planner, sums.restride(result.shape, dense))
        else:
            dy = as_axes(planner, dy, (axis, axis + len(indices.shape)), planner.real if shape[2] == 1 else None)
            _plan_scattering(
                planner, dy, as_axes(planner, indices, ()), sums.restride(shape, dense_strides(shape, (0, 1, 2)))
            )
        if not is_direct:
            plan_copy(planner, sums.restride(result.shape, dense), destination)


def _plan_scattering(planner: Planner, dy: Tensor, indices: Tensor, sums: Tensor) -> None:
    """Every block of rows reads all indices, so there are no more of them than the threads can use."""
    (outer, rows, inner), lanes = sums.shape, planner.target.lanes
    cycles = outer * (rows + 2 * indices.size) * (1 + inner / lanes)
    tasks = planner.threads_for(cycles) * (4 if inner >= 4 * lanes else 1)
    images = math.ceil(outer / tasks)
    block = images, math.ceil(rows / math.ceil(tasks * images / outer)), inner
    shape = Runtime(outer), Runtime(rows), 1 if inner == 1 else Runtime(inner)
    views = view_of(dy, -1), view_of(_as_integers(indices))
    spec = Scattering(shape, tuple(map(Runtime, block)), *views, Runtime(indices.size), view_of(sums, -1))
    planner.add(scatter_add, spec, tasks=count_blocks(sums.shape, block), cycles=cycles, description="add into rows")


class StrayIndex(NamedTuple):
    """Gives an index that is out of range for an axis of this size, or else 0."""

    size: int

    @property
    def names(self) -> tuple[str, ...]:
        return ("indices",)

    def check(self, *tensors: Tensor) -> Outcome:
        return Outcome(_as_copy(tensors[0].shape), (1,), (0,), INT64, only_moves=True)

    def plan(self, planner: Planner, problem: ReorderProblem, destination: Destination, *tensors: Tensor) -> None:
        (indices,) = merge_axes([_as_integers(tensors[0])], 0, len(problem.shape))
        shape, result = tuple(map(Runtime, indices.shape)), view_of(destination.tensor)
        spec = IndexSearch(shape, view_of(indices), Runtime(self.size), result)
        planner.add(find_stray_index, spec, tasks=1, cycles=2 * indices.size, description="check the indices")
