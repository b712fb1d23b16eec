"""Attention for few queries, as in decoding, with lanes along the keys and the head size.

A row is one query of one head. All the rows that share their keys meet each key and value while it is in cache. Long
keys are cut into parts for several threads, so a second step merges what the parts leave in the workspace.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View
from lanewise.codegen.memory import Pointer
from lanewise.codegen.shuffles import pick, reduce_each
from lanewise.codegen.types import I64
from lanewise.codegen.values import Index, Truth, Value, ceil_div, clamp, minimum, multiply_add
from lanewise.kernels.attention import (
    Attention,
    Sight,
    are_finite,
    fill,
    higher,
    lowest_peak,
    origin_of,
    prefetch_rows,
    reciprocal,
    survey,
    unless_hidden,
    weight_of,
)
from lanewise.kernels.contraction import DotTile
from lanewise.kernels.epilogue import Epilogue, Site
from lanewise.kernels.floats import choose
from lanewise.kernels.sweep import flat_index
from lanewise.kernels.tiles import Factors, Run, dot_tile, outer_tile
from lanewise.kernels.vector_math import exp_of_negative

_RUN_KEYS = 8


class Partials(NamedTuple):
    """For each row and part: a vector of its peak, a vector of sums of weights, and its sums of values."""

    memory: View
    parts: int
    value_size: int

    def pitch(self, lanes: int) -> int:
        return (2 + math.ceil(self.value_size / lanes)) * lanes

    def at(self, k: Kernel, row: Index, part: Index) -> tuple[Pointer, Pointer, Pointer]:
        peak = k.array(self.memory) + (row * self.parts + part) * self.pitch(k.lanes)
        return peak, peak + k.lanes, peak + 2 * k.lanes


class Decoding(NamedTuple):
    """A task is a block of rows and one part of their keys."""

    attention: Attention
    partials: Partials
    part_keys: int
    row_block: int
    tile_rows: int
    """It divides their block. The last tile is filled with rows of zeros."""
    dot: DotTile
    vectors: int
    """Of a tile, along the values."""

    def scratch_sizes(self, lanes: int, itemsize: int) -> list[Index]:
        """Queries, scores and decays."""
        widths = (ceil_div(self.attention.size, lanes) * lanes, self.attention.key_block + lanes, lanes)
        return [itemsize * self.row_block * width for width in widths]


class Merging(NamedTuple):
    """A task is a block of rows."""

    shape: tuple[int, ...]
    """The batch, and the queries."""
    row_block: int
    partials: Partials
    epilogue: Epilogue
    """Axes: batch…, query, value."""


def _everywhere(first_lane: Value) -> Value:
    return pick([first_lane], [0] * first_lane.type.lanes)


def attend_by_rows(k: Kernel, spec: Decoding) -> None:
    task, job = _Task(k, spec), spec.attention
    task.begin()
    start, stop = k.block(task.part, spec.part_keys, job.keys)
    for first in k.range(start, stop, job.key_block):
        count = minimum(stop - first, job.key_block)
        sight = job.mask and task.survey(job.mask, first, count)
        with k.when(~sight.hides_all if sight else True):
            task.score(first, count)
            values = origin_of(k, job.v, [*task.position, 0, first])
            hides_some: Truth = job.is_causal or (~sight.keeps_all if sight else False)
            needs_care = k.var(0)
            for may_hide in k.cases(hides_some):
                task.weigh(first, count, may_hide)
                if may_hide:
                    needs_care.value = (~are_finite(k, values, job.v.strides[-2], count, job.value_size)).to(I64)
            for is_careful in k.cases(hides_some is not False and needs_care.value != 0):
                (task.add_values_with_care if is_careful else task.add_values)(values, first, count)


class _Task:
    def __init__(self, k: Kernel, spec: Decoding) -> None:
        self.k, self.spec, self.job = k, spec, spec.attention
        *batch, group = self.job.batch
        rows = group * self.job.queries
        counts = [*batch, spec.partials.parts, ceil_div(rows, spec.row_block)]
        *self.position, self.part, number = k.unravel(k.task, counts)
        self._first_row, stop = k.block(number, spec.row_block, rows)
        self._rows, self._earlier_rows = stop - self._first_row, flat_index(self.position, batch) * rows
        self._memory = [block.of(k.real) for block in k.scratch(spec.scratch_sizes(k.lanes, k.real.bytes))]
        self._query_pitch = math.ceil(self.job.size / k.lanes) * k.lanes
        self._score_pitch = self.job.key_block + k.lanes

    def _query(self, row: Index) -> Pointer:
        return self._memory[0] + row * self._query_pitch

    def _scores(self, row: Index) -> Pointer:
        return self._memory[1] + row * self._score_pitch

    def _decay(self, row: Index) -> Pointer:
        return self._memory[2] + row * self.k.lanes

    def _partials(self, row: Index) -> tuple[Pointer, Pointer, Pointer]:
        return self.spec.partials.at(self.k, self._earlier_rows + self._first_row + row, self.part)

    def _place(self, row: Index) -> list[Index]:
        """Along the batch's axes and the queries."""
        return [*self.position, *self.k.unravel(self._first_row + row, [self.job.batch[-1], self.job.queries])]

    def begin(self) -> None:
        k, job, zeros = self.k, self.job, self.k.constant(0, self._memory[0].vector)
        fill(k, self._query(self._rows), (self.spec.row_block - self._rows) * self._query_pitch, zeros)
        for row in k.range(self._rows):
            query, (peak, totals, _) = origin_of(k, job.q, self._place(row)), self._partials(row)
            for place, count in k.chunks(0, job.size, k.lanes):
                (self._query(row) + place).store((query + place).load(count) * job.scale(k))
            peak.store(lowest_peak(k))
            fill(k, totals, k.lanes + job.value_size, zeros)

    def survey(self, mask: View, first: Index, count: Index) -> Sight:
        k = self.k
        lines = (origin_of(k, mask, [*self._place(row), first]) for row in k.range(self._rows))
        return survey(k, mask, origin_of(k, mask, [*self._place(0), first]), lines, count, mask.strides[-1])

    def score(self, first: Index, count: Index) -> None:
        k, job, spec = self.k, self.job, self.spec
        for key in k.range(0, count, spec.dot.columns):
            keys, values = (origin_of(k, view, [*self.position, 0, first + key]) for view in (job.k, job.v))
            prefetch_rows(k, values, job.v, spec.dot.columns, job.value_size)
            for top in k.range(0, self._rows, spec.tile_rows):
                rows = [self._query(top) + m * self._query_pitch for m in range(spec.tile_rows)]
                factors = Factors(rows, 1, keys, 1, job.k.strides[-2], lambda: iter([Run(0, 0, job.size)]), None)
                columns = minimum(count - key, spec.dot.columns)
                dot_tile(k, factors, spec.dot, columns, self._scores(top) + key, self._score_pitch, 0)

    def weigh(self, first: Index, count: Index, may_hide: bool) -> None:
        """Turns the scores into weights, relative to the new peaks."""
        k, job = self.k, self.job
        for row in k.range(self._rows):
            scores, (peak, totals, _), place = self._scores(row), self._partials(row), self._place(row)
            highest = k.var(peak.load())
            seen = clamp(place[-1] + 1 - first, 0, count) if job.is_causal else count
            for key, lanes in k.chunks(0, count, k.lanes):
                score = (scores + key).load()
                if may_hide and job.mask:
                    entries = origin_of(k, job.mask, [*place, first + key]).load(lanes, stride=job.mask.strides[-1])
                    score = job.masked(score, entries)
                if lanes is not None or job.is_causal:
                    score = choose(scores.first_lanes(seen - key), score, -math.inf)
                (scores + key).store(score)
                highest.value = higher(highest.value, score)
            top = _everywhere(reduce_each([highest.value], "max"))
            decay, total = exp_of_negative(peak.load() - top), k.var(k.constant(0, top.type))
            for key in k.range(0, count, k.lanes):
                weight = weight_of((scores + key).load(), top, may_hide)
                (scores + key).store(weight)
                total.value += weight
            peak.store(top)
            totals.store(multiply_add(totals.load(), decay, total.value))
            self._decay(row).store(decay)

    def _accumulate(self, row: Index, place: Index, addend: Value) -> None:
        sums = self._partials(row)[2] + place
        sums.store(multiply_add(sums.load(), self._decay(row).load(), addend))

    def _value_spans(self, vectors: int) -> Iterator[tuple[Index, list[Index | None]]]:
        """Covers the values with tiles, each as its start and the lanes of its vectors."""
        lanes, size = self.k.lanes, self.job.value_size
        for start, left in self.k.chunks(0, size, vectors * lanes):
            width = vectors * lanes if left is None else size % (vectors * lanes)
            yield start, [min(lanes, width - offset) for offset in range(0, width, lanes)]

    def add_values(self, values: Pointer, first: Index, count: Index) -> None:
        """Meanwhile it fetches the next keys, evenly over its tiles."""
        k, spec, job, stride = self.k, self.spec, self.job, self.job.v.strides[-2]
        tiles = ceil_div(self._rows, spec.tile_rows) * math.ceil(job.value_size / (spec.vectors * k.lanes))
        share, fetched = ceil_div(_RUN_KEYS, tiles), k.var(0)

        def runs() -> Iterator[Run]:
            for key in k.range(0, count, _RUN_KEYS):
                upcoming = origin_of(k, job.k, [*self.position, 0, first + job.key_block + fetched.value])
                prefetch_rows(k, upcoming, job.k, minimum(share, job.key_block - fetched.value), job.size)
                fetched.value += share
                yield Run(key, key * stride, minimum(count - key, _RUN_KEYS))

        for start, counts in self._value_spans(spec.vectors):
            for top in k.range(0, self._rows, spec.tile_rows):
                rows = [self._scores(top) + m * self._score_pitch for m in range(spec.tile_rows)]
                sums = outer_tile(k, Factors(rows, 1, values + start, stride, 1, runs, None), counts)
                for m, vectors in enumerate(sums):
                    with k.when(m == 0 or top + m < self._rows):
                        for n, vector in enumerate(vectors):
                            self._accumulate(top + m, start + n * k.lanes, vector)

    def add_values_with_care(self, values: Pointer, first: Index, count: Index) -> None:
        k = self.k
        for row in k.range(self._rows):
            for start, (lanes,) in self._value_spans(1):
                total = k.var(k.constant(0, self._memory[0].vector))
                for key in k.range(count):
                    weight, value = self._scores(row)[key], (values + key * self.job.v.strides[-2] + start).load(lanes)
                    total.value = multiply_add(unless_hidden(weight, value), weight, total.value)
                self._accumulate(row, start, total.value)


def merge_parts(k: Kernel, spec: Merging) -> None:
    partials = spec.partials
    for row in k.range(*k.block(k.task, spec.row_block, math.prod(spec.shape))):
        top = k.var(lowest_peak(k))
        for part in k.range(partials.parts):
            top.value = higher(top.value, partials.at(k, row, part)[0].load())
        total = k.var(k.constant(0, top.type))
        for part in k.range(partials.parts):
            peak, totals, _ = partials.at(k, row, part)
            peak.store(exp_of_negative(peak.load() - top.value))  # from here on, the part's share
            total.value = multiply_add(totals.load(), peak.load(), total.value)
        factor = reciprocal(_everywhere(reduce_each([total.value], "sum")))
        site = Site.origin(k, spec.epilogue).at(*k.unravel(row, spec.shape))
        for place, count in k.chunks(0, partials.value_size, k.lanes):
            merged = k.var(k.constant(0, top.type))
            for part in k.range(partials.parts):
                share, _, sums = partials.at(k, row, part)
                merged.value = multiply_add((sums + place).load(), share.load(), merged.value)
            site.moved(-1, place).write(merged.value * factor, -1, count)
