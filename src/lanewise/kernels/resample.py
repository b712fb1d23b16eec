"""Nearest and linear interpolation, with lanes along the channels or along the width.

A task first lists, for each of its outputs along each axis, the one or two inputs that it reads, and their weights.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View, offset_of
from lanewise.codegen.lookups import gather, look_up
from lanewise.codegen.memory import Pointer
from lanewise.codegen.types import F64, I32, I64
from lanewise.codegen.values import Index, Value, ceil_div, clamp, maximum, minimum, multiply_add, select
from lanewise.kernels.epilogue import Epilogue, Site
from lanewise.kernels.sweep import Range

_RUN_CHANNELS = 128  # with more, a run's stores would be too far out of order for the hardware to foresee


class Scale(NamedTuple):
    """Output `o` lies at input `(o + shift) * numerator / denominator`, less the shift if it blends."""

    size: int
    out: int
    block: int
    numerator: int
    denominator: int
    shift: float
    blends: bool

    def readers(self, inputs: Range) -> Range:
        """A range of outputs that holds all those that read a range of inputs."""
        first, stop, numerator, denominator = inputs[0], inputs[1], self.numerator, self.denominator
        growth = denominator.to(F64) / maximum(numerator, 1).to(F64)  # type: ignore[attr-defined]
        low, high = ((edge.to(F64) * growth).to(I64) for edge in (first - self.blends, stop + self.blends))  # type: ignore[union-attr]
        is_last = (stop == self.size) | (numerator == 0)
        return clamp(low - 2, 0, self.out), select(is_last, self.out, minimum(high + 2, self.out))


class Resampling(NamedTuple):
    """A task is a box of images, planes and outputs."""

    leading: tuple[int, int]
    """Images, and planes."""
    leading_blocks: tuple[int, int]
    scales: tuple[Scale, ...]
    channels: int
    """Of a pixel, in one plane."""
    source: View
    """Strides: image, plane, spatial…, and the channel if lanes lie along it. Else the width counts elements."""
    epilogue: Epilogue
    """It has the source's axes."""
    vectors: int
    """Along the channels, side by side. Along the width, those that hold one vector's inputs, or 0 to gather them."""
    is_short: bool
    """A row of the input is shorter than those vectors."""
    streams: bool
    """The result is too large for any cache, and each pixel of it is whole cache lines."""

    def table_sizes(self, lanes: int, interleaved: Index) -> list[Index]:
        """For each axis, two lists of indices and two of weights. Then notes on a row."""
        entries = [scale.block for scale in self.scales[:-1]] + [self.scales[-1].block * interleaved]
        return [*(8 * (count + lanes) for count in entries for _ in range(4)), 8 * entries[-1]]


class Table(NamedTuple):
    """Indexed by output. Without blending there is one list of indices, and none of weights."""

    indices: list[Pointer]
    weights: list[Pointer]

    @classmethod
    def over(cls, k: Kernel, memory: Sequence[Pointer], scale: Scale, first: Index) -> Table:
        """In four blocks of memory, from an output on."""
        indices = [block.of(I32) + -first for block in memory[: 1 + scale.blends]]
        return cls(indices, [block.of(k.real) + -first for block in memory[2:] if scale.blends])


class _Term(NamedTuple):
    place: Pointer
    weight: Value | None


def _blend(vectors: Sequence[Value], weights: Sequence[Value | None]) -> Value:
    total = vectors[0] if weights[0] is None else vectors[0] * weights[0]
    for vector, weight in zip(vectors[1:], weights[1:], strict=True):
        assert weight is not None
        total = multiply_add(vector, weight, total)
    return total


def list_inputs(k: Kernel, scale: Scale, table: Table, outputs: Range, interleaved: int) -> None:
    numerator, denominator, last, final = (
        k.coerce(number, I64) for number in (scale.numerator, scale.denominator, scale.size - 1, outputs[1] - 1)
    )
    for first in k.range(*outputs, k.lanes):
        start = k.coerce(first, I64).to(I32)
        element = start + minimum(k.lane_constants(range(k.lanes)), final.to(I32) - start)
        # Dividing last keeps a position exact where it is a whole number.
        position = ((element // interleaved).to(F64) + scale.shift) * numerator.to(F64) / denominator.to(F64)
        position = position - scale.shift if scale.blends else position
        below = k.intrinsic("floor", position).to(I32)
        low, share = clamp(below, 0, last.to(I32)), position - below.to(F64)
        # An output that lies on an input takes half of it twice, since a weight of 0 would spread a NaN.
        is_between = (share > 0) & (below >= 0) & (below < last.to(I32))
        for place, index in zip(table.indices, (low, low + is_between.to(I32)), strict=False):
            (place + first).store(index * interleaved + element % interleaved)
        share = select(is_between, share, 0.5)
        for place, weight in zip(table.weights, (1 - share, share), strict=False):
            (place + first).store(weight.to(k.real))


class _Task:
    def __init__(self, k: Kernel, spec: Resampling, interleaved: int) -> None:
        """`interleaved` neighbouring elements of a row make one pixel."""
        self.k, self.spec, self._interleaved = k, spec, interleaved
        sizes = [*spec.leading, *(scale.out for scale in spec.scales)]
        blocks = [*spec.leading_blocks, *(scale.block for scale in spec.scales)]
        *counts, strips = map(ceil_div, sizes, blocks)
        self.strip, *numbers = k.unravel(k.task, [strips, *counts])  # so that a thread keeps the width's table
        *self.box, (left, right) = map(k.block, [*numbers, self.strip], blocks, sizes)
        self.row: Range = (left * interleaved, right * interleaved)
        *memory, notes = k.scratch(spec.table_sizes(k.lanes, interleaved))
        self.notes = notes.of(I64)
        """What else a form keeps about the outputs of a row."""
        self.tables = []
        for axis, (scale, (first, _)) in enumerate(zip(spec.scales, [*self.box[2:], self.row], strict=True)):
            self.tables.append(Table.over(k, memory[4 * axis : 4 * axis + 4], scale, first))
        for axis, outputs in enumerate(self.box[2:]):
            list_inputs(k, spec.scales[axis], self.tables[axis], outputs, 1)

    def list_row(self) -> None:
        list_inputs(self.k, self.spec.scales[-1], self.tables[-1], self.row, self._interleaved)

    def _terms(self, terms: list[_Term], axis: int, output: Index) -> list[_Term]:
        """Each of the terms, at the inputs that an output reads along one more axis."""
        table, stride = self.tables[axis], self.spec.source.strides[2 + axis]
        return [
            _Term(place + offset, own if weight is None else weight if own is None else weight * own)
            for indices, weights in itertools.zip_longest(*table)
            for offset, own in [(indices[output].to(I64) * stride, None if weights is None else weights[output])]
            for place, weight in terms
        ]

    def rows(self) -> Iterator[tuple[list[_Term], Site]]:
        """For each row of the result, the rows that it blends."""
        k, spec = self.k, self.spec
        source, origin = k.array(spec.source), Site.origin(k, spec.epilogue)
        for position in k.grid(self.box):
            terms = [_Term(source + offset_of(position[:2], spec.source.strides[:2]), None)]
            for axis, output in enumerate(position[2:]):
                terms = self._terms(terms, axis, output)
            yield terms, origin.at(*position)


def resample_over_channels(k: Kernel, spec: Resampling) -> None:
    """Neighbouring outputs that read the same inputs make a run, which loads them and blends their rows once."""
    task, (*_, pixel_step, step) = _Task(k, spec, 1), spec.source.strides
    table, (left, right) = task.tables[-1], task.row
    run_ends = task.notes + -left
    is_aligned = spec.streams and k.array(spec.epilogue.destination).lanes_to_alignment() == 0
    with k.unless_prepared(task.strip):
        task.list_row()
        run_ends[right - 1] = right
        for back in k.range(1, right - left):
            x = right - back
            differs = reduce(or_, (indices[x - 1] != indices[x] for indices in table.indices))
            run_ends[x - 1] = select(differs | (spec.channels > _RUN_CHANNELS), x, run_ends[x])

    for rows, site in task.rows():
        (places, row_weights), start = zip(*rows, strict=True), k.var(left)
        for _ in k.repeat(partial(lambda position: position.value < right, start)):
            run = (start.value, run_ends[start.value])
            pixels = [[place + indices[run[0]].to(I64) * pixel_step for place in places] for indices in table.indices]
            for spans in k.vector_spans(0, spec.channels, spec.vectors):
                inputs = [
                    [
                        _blend([(p + first * step).load(count, stride=step) for p in pixel], row_weights)
                        for pixel in pixels
                    ]
                    for first, count in spans
                ]
                for x in k.range(*run):
                    weights = [each[x] for each in table.weights]
                    for is_streamed in k.cases(spans[0][1] is None and is_aligned):
                        for vectors, (first, count) in zip(inputs, spans, strict=True):
                            place, blend = site.moved(-2, x).moved(-1, first), _blend(vectors, weights or [None])
                            if is_streamed:
                                place.destination.stream(place.apply(blend, -1))
                            else:
                                place.write(blend, -1, count)
            start.value = run[1]


def resample_over_width(k: Kernel, spec: Resampling) -> None:
    """Rows are blended first, and each lane then picks its inputs from them."""
    task, lanes, step = _Task(k, spec, spec.channels), k.lanes, spec.source.strides[-1]
    table, starts, (left, right) = task.tables[-1], task.notes, task.row
    length, offsets = spec.scales[-1].size * spec.channels, range(0, spec.vectors * lanes, lanes)
    with k.unless_prepared(task.strip):
        task.list_row()
        for first in k.range(left, right, lanes) if spec.vectors and not spec.is_short else ():
            pixel = table.indices[0][first].to(I64) // spec.channels
            starts[(first - left) // lanes] = start = minimum(pixel * spec.channels, length - offsets.stop)
            for indices in table.indices:
                (indices + first).store((indices + first).load() - start.to(I32))

    def inputs(rows: list[_Term], first: Index) -> list[Value]:
        (places, weights), indices = zip(*rows, strict=True), [(each + first).load() for each in table.indices]
        if not spec.vectors:
            return [_blend([gather(p, spec.source.dtype, each, step) for p in places], weights) for each in indices]
        start = 0 if spec.is_short else starts[(first - left) // lanes]
        window = [
            _blend([(place + (start + offset) * step).load(count, stride=step) for place in places], weights)
            for offset in offsets
            for count in [length - offset if spec.is_short and offset == offsets[-1] else None]
        ]
        return [look_up(window, each) for each in indices]

    for rows, site in task.rows():
        for first, count in k.chunks(left, right, lanes):
            weights = [(each + first).load() for each in table.weights]
            site.moved(-1, first).write(_blend(inputs(rows, first), weights or [None]), -1, count)
