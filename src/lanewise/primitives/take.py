"""Lookups along one axis, as in a table of embeddings."""

from __future__ import annotations

import math
from typing import NamedTuple

from lanewise.codegen.kernel import Runtime
from lanewise.core.dtypes import INT32, WORD, dtype_named, require
from lanewise.core.layout import order_of, tag_of
from lanewise.core.problems import ReorderProblem
from lanewise.core.program import IDENTITY
from lanewise.core.tensor import Tensor, merge_axes
from lanewise.kernels.map import Mapping
from lanewise.kernels.take import IndexSearch, Taking, find_stray_index, map_taken
from lanewise.primitives.planner import Destination, Outcome, Planner, box_blocks, count_blocks, view_of
from lanewise.primitives.reorder import TASK_ELEMENTS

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
