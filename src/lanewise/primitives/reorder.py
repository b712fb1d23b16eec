"""Copies between layouts, through an elementwise program."""

import math
from collections.abc import Callable
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, Runtime
from lanewise.codegen.memory import MAX_SHUFFLED_STRIDE
from lanewise.core.layout import order_of, parse_layout, tag_of
from lanewise.core.problems import ReorderProblem
from lanewise.core.program import IDENTITY
from lanewise.core.tensor import Tensor, merge_axes
from lanewise.kernels.epilogue import MAX_UNROLLED_PROGRAM
from lanewise.kernels.map import Mapping, map_interleaved, map_rows, map_transposed, map_zeros
from lanewise.kernels.operations import cost_of
from lanewise.primitives.planner import (
    Destination,
    Outcome,
    Planner,
    box_blocks,
    count_blocks,
    even_block,
    view_of,
)

TASK_ELEMENTS = 8192
_USUAL_BLOCKS = (4, 8, 16)  # rows this short are compiled in, or their loops would cost more than the copy
_STREAMED_BYTES = 2**26  # read and written; beyond the last cache of most CPUs


class Reorder(NamedTuple):
    layout: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return ("x",)

    def check(self, *tensors: Tensor) -> Outcome:
        (x,) = tensors
        source = order_of(x.shape, x.strides)
        order = source if self.layout is None else parse_layout(self.layout, len(x.shape)).order
        problem = ReorderProblem(x.shape, tag_of(source), tag_of(order))
        return Outcome(problem, x.shape, order, x.dtype, only_moves=True)

    def plan(self, planner: Planner, problem: ReorderProblem, destination: Destination, *tensors: Tensor) -> None:
        plan_copy(planner, tensors[0], destination)


def _normal_form(tensors: list[Tensor]) -> list[Tensor]:
    """Sorts the axes as the second tensor has them in memory and merges what it can, leaving at least two."""
    destination = tensors[1]
    order = [axis for axis in order_of(destination.shape, destination.strides) if destination.shape[axis] > 1]
    tensors = merge_axes([tensor.transpose(*order) for tensor in tensors], 0, len(order))
    while len(tensors[0].shape) < 2:
        tensors = [tensor.insert(0) for tensor in tensors]
    return tensors


def normal_copy(source: Tensor, destination: Destination) -> tuple[Tensor, Destination]:
    """The same copy in the normal form, and as bits if it changes no value."""
    if source.dtype == destination.tensor.dtype and destination.program == IDENTITY:
        bits = source.dtype.as_bits
        source, destination = source._replace(dtype=bits), Destination(destination.tensor._replace(dtype=bits))
    source, *others = _normal_form([source, *destination.tensors])
    return source, destination.with_tensors(others)


def plan_zeros(planner: Planner, tensor: Tensor) -> None:
    tensor, destination = normal_copy(tensor, Destination(tensor))
    _add(planner, map_zeros, _row_mapping(planner, tensor, destination), "fill with zeros")


def plan_copy(planner: Planner, source: Tensor, destination: Destination) -> None:
    if not source.size:
        return
    source, destination = normal_copy(source, destination)
    itemsize = source.dtype.itemsize
    if planner.target.family.is_alignment_free and source.dtype.kind == "opaque" and not destination.operands:
        source, destination = _with_wider_elements(source, destination)
    tensors, last = (source, *destination.tensors), len(source.shape) - 1
    across = next((axis for axis in range(last) if source.strides[axis] == 1 and source.shape[axis] > 1), None)
    if across is None or source.strides[last] in (0, 1):
        return _plan_rows(planner, source, destination, is_aligned=source.dtype.itemsize == itemsize)

    outer = [axis for axis in range(last) if axis != across]
    columns, rows = source.shape[across], source.shape[last]
    is_split = columns <= MAX_SHUFFLED_STRIDE and source.strides[last] == columns
    written = destination.tensor.strides
    is_mixed = not is_split and rows <= MAX_SHUFFLED_STRIDE and (written[across], written[last]) == (rows, 1)
    source, *others = (t.transpose(*outer, *((last, across) if is_mixed else (across, last))) for t in tensors)
    (_plan_interleaved if is_split or is_mixed else _plan_transposed)(planner, source, destination.with_tensors(others))


def _with_wider_elements(source: Tensor, destination: Destination) -> tuple[Tensor, Destination]:
    """A copy whose rows are a few bytes long moves each as one element."""
    length = source.shape[-1]
    wide = source.dtype._replace(bits=length * source.dtype.bits)
    reading, writing = (tensor.grouped(length, wide) for tensor in (source, destination.tensor))
    if length > 1 and wide.bits in (16, 32, 64) and reading and writing and destination.program == IDENTITY:
        return normal_copy(reading, Destination(writing))
    return source, destination


def _mapping(planner: Planner, source: Tensor, destination: Destination, inner_blocks: list[int]) -> Mapping:
    """Blocks are given for the last few axes."""
    outer = box_blocks(source.shape[: -len(inner_blocks)], TASK_ELEMENTS / math.prod(inner_blocks))
    return Mapping(
        shape=tuple(map(Runtime, source.shape)),
        block=tuple(map(Runtime, outer + inner_blocks)),
        source=view_of(source, -1),
        epilogue=destination.epilogue(-1),
        unrolled=len(destination.program) <= MAX_UNROLLED_PROGRAM and not planner.runs_once,
    )


def _add(planner: Planner, generator: Callable[[Kernel, Mapping], None], spec: Mapping, description: str) -> None:
    vectors = math.prod(spec.shape[:-1]) * math.ceil(spec.shape[-1] / planner.target.lanes)
    cycles = vectors * (
        (2 if generator in (map_rows, map_zeros) else 4) + cost_of(spec.epilogue.program) // 3
    ) + 4 * math.prod(spec.shape[:-1])
    planner.add(generator, spec, tasks=count_blocks(spec.shape, spec.block), cycles=cycles, description=description)


def _row_mapping(planner: Planner, source: Tensor, destination: Destination) -> Mapping:
    wanted = TASK_ELEMENTS * min(8, max(1, source.size // (128 * TASK_ELEMENTS)))
    block = even_block(source.shape[-1], wanted, 4 * planner.target.lanes)
    return _mapping(planner, source, destination, [block])


def can_stream(planner: Planner, result: Tensor) -> bool:
    """Whether a vector of its elements can be stored past the caches."""
    return planner.target.family.has_streaming_stores and result.dtype.itemsize * planner.target.lanes >= 16


def _plan_rows(planner: Planner, source: Tensor, destination: Destination, is_aligned: bool) -> None:
    spec = _row_mapping(planner, source, destination)
    if 1 < source.strides[-1] <= MAX_SHUFFLED_STRIDE:
        spec = spec._replace(source=spec.source._replace(strides=(*spec.source.strides[:-1], int(source.strides[-1]))))
    result = destination.tensor
    if (length := source.shape[-1]) in _USUAL_BLOCKS and source.size >= TASK_ELEMENTS and not planner.runs_once:
        spec = spec._replace(shape=(*spec.shape[:-1], length), block=(*spec.block[:-1], length))
    is_far = source.size * (source.dtype.itemsize + result.dtype.itemsize) > _STREAMED_BYTES
    has_long_rows = result.strides[-1] == 1 and result.shape[-1] * result.dtype.itemsize >= 4096
    streams = is_far and has_long_rows and is_aligned and can_stream(planner, result)
    _add(planner, map_rows, spec._replace(streams=streams), "copy along rows")


def _plan_interleaved(planner: Planner, source: Tensor, destination: Destination) -> None:
    *_, phases, length = source.shape
    spec = _mapping(
        planner, source, destination, [phases, even_block(length, TASK_ELEMENTS / phases, planner.target.lanes)]
    )
    spec = spec._replace(shape=(*spec.shape[:-2], phases, spec.shape[-1]), source=view_of(source, -1, -2))
    _add(planner, map_interleaved, spec, f"shuffle {phases} interleaved rows")


def _plan_transposed(planner: Planner, source: Tensor, destination: Destination) -> None:
    (*_, columns, rows), lanes = source.shape, planner.target.lanes
    # Scattered stores cost less than scattered loads, unless they all fall in a few cache sets.
    reads_in_order = destination.tensor.strides[-2] * destination.tensor.dtype.itemsize % 1024 != 0
    height = even_block(rows, max(32 if reads_in_order else 256, TASK_ELEMENTS / columns), lanes)
    spec = _mapping(planner, source, destination, [even_block(columns, TASK_ELEMENTS / height, lanes), height])
    unrolled = spec.unrolled and cost_of(destination.program) <= MAX_UNROLLED_PROGRAM
    description = f"transpose in {lanes}×{lanes} register tiles"
    _add(planner, map_transposed, spec._replace(reads_in_order=reads_in_order, unrolled=unrolled), description)
