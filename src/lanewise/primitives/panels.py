"""Packs the second factor of a product into the panels that register tiles read."""

import dataclasses
import math

from lanewise.codegen.kernel import Runtime, View
from lanewise.core.dtypes import WORD, DType
from lanewise.core.layout import dense_strides
from lanewise.core.tensor import Tensor
from lanewise.kernels.compensation import ColumnSums, sum_columns
from lanewise.kernels.decoding import NIBBLES_IN_WORD, NibblePacking, pack_nibbles
from lanewise.primitives.planner import Planner, view_of
from lanewise.primitives.staging import pack
from lanewise.targets import WordProduct

_TASK_LINES = 64


def pack_panels(planner: Planner, b: Tensor, panel: int, dtype: DType, group: int, zeroed: bool = False) -> Tensor:
    """[batch…, panel, column, tap, depth], stored with columns innermost, and padded to whole panels.

    Its depth, strides and offset count groups of elements, which lie side by side.
    """
    axis, (columns, taps, depth) = len(b.shape) - 3, b.shape[-3:]
    batch = [size if stride else 1 for size, stride in zip(b.shape[:axis], b.strides, strict=False)]
    source = b.restride((*batch, columns, taps, depth), b.strides)
    if group > 1 and source.strides[-3] != 1 and not (source.dtype == dtype and source.grouped(group, WORD)):
        # Whole words transpose faster than their parts.
        padded = (*source.shape[:-1], depth + -depth % group)
        lines = Tensor(0, padded, dense_strides(padded, tuple(range(axis + 3))), 0, dtype)
        buffer = pack(planner, lines.size, [(source, lines.narrow(axis + 2, 0, depth))], zeroed=depth % group > 0)
        source, depth = buffer.restride(padded, lines.strides), padded[-1]
    shape = (*batch, math.ceil(columns / panel), panel, taps, math.ceil(depth / group))
    order = (*range(axis + 1), axis + 2, axis + 3, axis + 1)
    place = Tensor(0, (*shape, group), dense_strides((*shape, group), (*order, axis + 4)), 0, dtype)
    copies = [(source, place)]
    if taps > 1 and source.strides[-2] < 0:  # only a source that is read forwards can be transposed in registers
        copies = [(source.narrow(axis + 1, taps - 1, taps, -1), place.narrow(axis + 2, taps - 1, taps, -1))]
    for source_axis, place_axis, size, block in ((axis + 2, axis + 3, depth, group), (axis, axis, columns, panel)):
        whole, rest = divmod(size, block)
        copies = [
            (
                part.narrow(source_axis, first * block, count * width).split(source_axis, count, width),
                where.narrow(place_axis, first, count).narrow(place_axis + 1, 0, width),
            )
            for part, where in copies
            for first, count, width in ((0, whole, block), (whole, 1, rest))
        ]
    buffer = pack(planner, place.size, copies, zeroed or depth % group > 0)
    groups = buffer.restride(shape, dense_strides(shape, order))._replace(offset=buffer.offset // group)
    return groups.broadcast((*b.shape[:axis], *shape[axis:]))


def panel_view(panels: Tensor) -> View:
    view, (panel, _, depth) = view_of(panels), panels.shape[-3:]
    return view._replace(strides=(*view.strides[:-3], 1, depth * panel, panel))


def column_sums(planner: Planner, panels: Tensor, product: WordProduct) -> Tensor:
    """[batch…, panel, tap], where each is the start of a panel's sums over the depth."""
    *batch, count, panel, taps, depth = panels.shape
    stored = (*(size if stride else 1 for size, stride in zip(batch, panels.strides, strict=False)), count, taps)
    words = Tensor(panels.slot, (math.prod(stored), depth, panel), (0, 0, 0), panels.offset, product.word)
    sums = planner.derive(math.prod(stored) * panel, WORD, _sum_columns, words, product.group)
    strides = [stride * panel for stride in dense_strides(stored, tuple(range(len(stored))))]
    return sums.restride(stored, strides).broadcast((*batch, count, taps))


def _sum_columns(planner: Planner, sums: Tensor, words: Tensor, group: int) -> None:
    (tasks, depth, panel), target = words.shape, dataclasses.replace(planner.target, lane_bits=32)
    spec = ColumnSums(view_of(words), view_of(sums), Runtime(panel), Runtime(depth), group)
    cycles = words.size * group / target.lanes
    planner.add(sum_columns, spec, tasks=tasks, cycles=cycles, description="sum the columns", target=target)


def as_nibbles(planner: Planner, panels: Tensor, bias: int) -> Tensor:
    """The panels of one matrix of 4-bit integers, with eight steps of depth in each word."""
    *batch, count, panel, _, depth = panels.shape
    lines = Tensor(panels.slot, (count * depth // NIBBLES_IN_WORD, panel), (0, 0), panels.offset, panels.dtype.as_bits)
    words, shape = (
        planner.derive(lines.size, WORD, _pack_nibbles, lines, bias),
        (count, panel, 1, depth // NIBBLES_IN_WORD),
    )
    return words.restride(shape, dense_strides(shape, (0, 2, 3, 1))).broadcast((*batch, *shape))


def _pack_nibbles(planner: Planner, words: Tensor, source: Tensor, bias: int) -> None:
    lines, width = source.shape
    spec = NibblePacking(view_of(source), view_of(words), Runtime(width), Runtime(lines), _TASK_LINES, bias)
    planner.add(pack_nibbles, spec, tasks=math.ceil(lines / _TASK_LINES), cycles=words.size, description="pack nibbles")
