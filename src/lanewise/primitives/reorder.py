"""Copies between layouts, through an elementwise program."""

from __future__ import annotations

import math
from typing import NamedTuple

from lanewise.codegen.kernel import Runtime
from lanewise.codegen.memory import MAX_SHUFFLED_STRIDE
from lanewise.codegen.types import F32, Type
from lanewise.core.layout import order_of, parse_tag, tag_of
from lanewise.core.problems import ReorderProblem
from lanewise.core.tensor import Tensor, merge_axes
from lanewise.kernels.map import Mapping, map_interleaved, map_rows, map_transposed
from lanewise.primitives.planner import (
    Destination,
    Outcome,
    Planner,
    box_blocks,
    count_blocks,
    even_block,
    view_of,
)

from lanewise.primitives._tune import TUNE

_TASK_ELEMENTS = 8192


class Reorder(NamedTuple):
    layout: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return ("x",)

    def check(self, *tensors: Tensor) -> Outcome:
        (x,) = tensors
        source = order_of(x.shape, x.strides)
        order = source if self.layout is None else parse_tag(self.layout, len(x.shape))
        return Outcome(ReorderProblem(x.shape, tag_of(source), tag_of(order)), x.shape, order)

    def plan(
        self, planner: Planner, problem: ReorderProblem, destination: Destination, *tensors: Tensor
    ) -> None:
        plan_copy(planner, tensors[0], destination)


def _normal_form(tensors: list[Tensor]) -> list[Tensor]:
    """Sorts the axes as the second tensor has them in memory and merges what it can, leaving at least two."""
    destination = tensors[1]
    order = [axis for axis in order_of(destination.shape, destination.strides) if destination.shape[axis] > 1]
    tensors = merge_axes([tensor.transpose(*order) for tensor in tensors], 0, len(order))
    while len(tensors[0].shape) < 2:
        tensors = [tensor.insert(0) for tensor in tensors]
    return tensors


def plan_copy(planner: Planner, source: Tensor, destination: Destination) -> None:
    if not source.size:
        return
    tensors, lanes = _normal_form([source, *destination.tensors]), planner.target.lanes
    source, last = tensors[0], len(tensors[0].shape) - 1
    across = next((a for a in range(last) if source.strides[a] == 1 and source.shape[a] > 1), None)
    generator, description = map_rows, "copy along rows"
    if across is not None and source.strides[last] not in (0, 1):
        order = [axis for axis in range(last) if axis != across] + [across, last]
        tensors = [tensor.transpose(*order) for tensor in tensors]
        generator, description = map_transposed, f"transpose in {lanes}×{lanes} register tiles"
        (columns, rows), written = tensors[0].shape[-2:], tensors[1].strides[-2:]
        if columns <= MAX_SHUFFLED_STRIDE and source.strides[last] == columns:
            generator, description = map_interleaved, f"split {columns} interleaved rows"
        elif rows <= MAX_SHUFFLED_STRIDE and written == (rows, 1):
            tensors = [tensor.transpose(*range(last - 1), last, last - 1) for tensor in tensors]
            generator, description = map_interleaved, f"interleave {rows} rows"
    source, destination = tensors[0], destination.with_tensors(tensors[1:])

    shape: list[int] = [Runtime(size) for size in source.shape]
    view = view_of(source, -1)
    if generator is map_rows:
        blocks = box_blocks(shape, _TASK_ELEMENTS, 4 * lanes)
        if 1 < source.strides[-1] <= MAX_SHUFFLED_STRIDE:
            view = view._replace(strides=(*view.strides[:-1], int(source.strides[-1])))
    else:
        if generator is map_interleaved:
            shape[-2], view = source.shape[-2], view_of(source, -1, -2)
            inner = [shape[-2], even_block(shape[-1], _TASK_ELEMENTS / shape[-2], lanes)]
        else:
            rows = even_block(shape[-1], max(TUNE("tr", 64), _TASK_ELEMENTS / shape[-2]), lanes)
            inner = [even_block(shape[-2], max(TUNE("tc", 64), _TASK_ELEMENTS / rows), lanes), rows]
        blocks = [*box_blocks(shape[:-2], _TASK_ELEMENTS / math.prod(inner)), *inner]
    element = F32 if source.itemsize == 4 else Type("int", 8 * source.itemsize)
    spec = Mapping(
        tuple(shape),
        tuple(map(Runtime, blocks)),
        element,
        view,
        destination.epilogue(-1),
        unroll=4 if planner.target.registers > 8 and len(destination.program) < 16 else 1,
    )
    cycles = source.size / lanes * (2 if generator is map_rows else 4) + 4 * source.size / source.shape[-1]
    planner.add(generator, spec, tasks=count_blocks(shape, blocks), cycles=cycles, description=description)
