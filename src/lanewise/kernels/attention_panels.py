"""Attention with lanes along the queries.

Scores and sums are kept transposed, a panel of queries wide. So tiles broadcast keys and values from where they lie,
and the softmax needs no sum across lanes.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.memory import Pointer
from lanewise.codegen.types import I64
from lanewise.codegen.values import Index, Value, ceil_div, minimum, multiply_add
from lanewise.kernels.attention import (
    Attention,
    are_finite,
    fill,
    origin_of,
    prefetch_rows,
    reciprocal,
    unless_hidden,
)
from lanewise.kernels.attention_scores import Queries, Rows, Scores, Softmax
from lanewise.kernels.epilogue import Epilogue, Site
from lanewise.kernels.tiles import Factors, Run, outer_tile
from lanewise.kernels.transpose import Matrix, transpose_into, transposed_vectors

_BUSY_SUMS = 8  # independent sums that keep the multiply-add units busy


class _Panel(NamedTuple):
    """What a panel of queries keeps in scratch memory: the number of lines of each part, or pointers to them."""

    queries: Any
    sums: Any
    peaks: Any
    totals: Any
    decays: Any

    @property
    def softmax(self) -> Softmax:
        return Softmax(self.peaks, self.totals, self.decays)


class Panels(NamedTuple):
    """A task is a few panels of one head's queries."""

    attention: Attention
    first_query: int
    """Those before it are another step's."""
    query_block: int
    vectors: int
    """Across a panel."""
    tile_rows: int
    stages: tuple[bool, bool]
    """Whether a block of keys, and one of values, is first copied to scratch memory."""
    epilogue: Epilogue
    """Axes: batch…, query, value."""

    def panel_lines(self, lanes: int) -> _Panel:
        return _Panel(ceil_div(self.attention.size, lanes) * lanes, self.attention.value_size, 1, 1, 1)

    def scratch_sizes(self, lanes: int, itemsize: int) -> list[Index]:
        """Panels, scores, and staged keys and values."""
        job = self.attention
        staged = [ceil_div(size, lanes) * lanes * job.key_block for size in (job.size, job.value_size)]
        scores = (job.key_block + self.tile_rows) * self.vectors * lanes
        elements = [
            self.query_block * sum(self.panel_lines(lanes)),
            scores,
            *map(math.prod, zip(staged, self.stages, strict=True)),
        ]
        return [itemsize * count for count in elements]


def attend_by_panels(k: Kernel, spec: Panels) -> None:
    task, job = _Task(k, spec), spec.attention
    for first, count, panel in task.panels():
        task.begin(first, count, panel)
    stop = minimum(job.keys, task.queries[1]) if job.is_causal else job.keys
    for first_key in k.range(0, stop, job.key_block):
        available = minimum(stop - first_key, job.key_block)
        keys, values = task.key_rows(first_key, available)
        for first, count, panel in task.panels():
            seen = minimum(available, first + count - first_key) if job.is_causal else available
            with k.when(seen > 0):
                _Block(task, panel, first, count, first_key, seen).attend(keys, values)
    for first, count, panel in task.panels():
        task.finish(first, count, panel)


class _Task:
    def __init__(self, k: Kernel, spec: Panels) -> None:
        self.k, self.spec, self.job, self.width = k, spec, spec.attention, spec.vectors * k.lanes
        blocks = ceil_div(self.job.queries - spec.first_query, spec.query_block)
        *self.position, number = k.unravel(k.task, [*self.job.batch, blocks])
        first = spec.first_query + (blocks - 1 - number) * spec.query_block  # a causal head's light tasks go last
        self.queries = (first, minimum(first + spec.query_block, self.job.queries))
        memory = [block.of(k.real) for block in k.scratch(spec.scratch_sizes(k.lanes, k.real.bytes))]
        self._panels, self.scores, *self._staged = memory

    def panels(self) -> Iterator[tuple[Index, Index, _Panel]]:
        """Each one's first query, its number of them, and its memory."""
        lines = self.spec.panel_lines(self.k.lanes)
        for first in self.k.range(*self.queries, self.width):
            start = self._panels + (first - self.queries[0]) * sum(lines)
            parts = (start + sum(lines[:part]) * self.width for part in range(len(lines)))
            yield first, minimum(self.queries[1] - first, self.width), _Panel(*parts)

    def begin(self, first: Index, count: Index, panel: _Panel) -> None:
        k, job, zeros = self.k, self.job, self.k.constant(0, self.scores.vector)
        queries = origin_of(k, job.q, [*self.position, first])
        transpose_into(k, Matrix(queries, job.q.strides[-2], count, job.size), panel.queries, self.width)
        for place in k.range(0, job.size * self.width, k.lanes):
            (panel.queries + place).store((panel.queries + place).load() * job.scale(k))
        fill(k, panel.sums, job.value_size * self.width, zeros)
        panel.softmax.begin(k, self.width)

    def key_rows(self, first: Index, count: Index) -> Iterator[Rows]:
        """The block's keys, and then its values."""
        job = self.job
        for view, size, stages, staged in zip(
            (job.k, job.v), (job.size, job.value_size), self.spec.stages, self._staged, strict=True
        ):
            rows = Rows(origin_of(self.k, view, [*self.position, first]), view.strides[-2])
            yield rows.staged(self.k, count, size, staged) if stages else rows

    def finish(self, first: Index, count: Index, panel: _Panel) -> None:
        k, site = self.k, Site.origin(self.k, self.spec.epilogue).at(*self.position, first)
        for place in k.range(0, self.width, k.lanes):
            (panel.totals + place).store(reciprocal((panel.totals + place).load()))
        sums = Matrix(panel.sums, self.width, self.job.value_size, count)
        for place, lanes, query, vector in transposed_vectors(k, sums, reads_in_order=False):
            site.moved(-2, query).moved(-1, place).write(vector * panel.totals[query], -1, lanes)


class _Block(Scores):
    """One panel of queries, and the keys of one block that it may see."""

    def __init__(self, task: _Task, panel: _Panel, first: Index, count: Index, first_key: Index, keys: Index) -> None:
        super().__init__(
            task.k, task.job, Queries(task.position, first, count, task.width), first_key, keys, task.scores
        )
        self.spec, self.task, self.panel = task.spec, task, panel

    def attend(self, keys: Rows, values: Rows) -> None:
        k, job, sight = self.k, self.job, self.sight()
        with k.when(~sight.hides_all if sight else True):
            self._score(keys)
            hides_some = self.hide(sight)
            needs_care = k.var(k.constant(0, I64))
            for may_hide in k.cases(hides_some):
                if may_hide:
                    needs_care.value = (~are_finite(k, *values, self.keys, job.value_size)).to(I64)
            for is_careful in k.cases(hides_some is not False and needs_care.value != 0):
                self.weigh(self.panel.softmax, is_careful)
                (self._add_values_with_care if is_careful else self._add_values)(values)

    def _tile(self, rows: list[Pointer], step: Index, lines: Pointer, depth: Index) -> list[list[Value]]:
        factors = Factors(rows, step, lines, self.task.width, 1, lambda: iter([Run(0, 0, depth)]), None)
        return outer_tile(self.k, factors._replace(unroll=self.k.target.unroll), [None] * self.spec.vectors)

    def _score(self, keys: Rows) -> None:
        k, tall = self.k, self.spec.tile_rows
        whole, short = self.keys - self.keys % tall, min(tall, ceil_div(_BUSY_SUMS, self.spec.vectors))
        for start, stop, height in ((0, whole, tall), (whole, self.keys, short)):
            for top in k.range(start, stop, height):
                indices = [top + m if start is not whole else minimum(top + m, stop - 1) for m in range(height)]
                self._prefetch(top, height)
                rows = [keys.start + index * keys.stride for index in indices]
                for m, vectors in enumerate(self._tile(rows, 1, self.panel.queries, self.job.size)):
                    for offset, vector in zip(self.offsets, vectors, strict=True):
                        (self.line(top) + (m * self.task.width + offset)).store(vector)

    def _prefetch(self, top: Index, height: int) -> None:
        """Of the next block, when the first panel meets this one."""
        k, job = self.k, self.job
        with k.when(self.first == self.task.queries[0]):
            for view, size in ((job.k, job.size), (job.v, job.value_size)):
                upcoming = origin_of(k, view, [*self.task.position, self.first_key + job.key_block + top])
                prefetch_rows(k, upcoming, view, height, size)

    def _accumulate(self, line: Index, offset: Index, addend: Value) -> None:
        place = self.panel.sums + line * self.task.width + offset
        place.store(multiply_add(place.load(), (self.panel.decays + offset).load(), addend))

    def _add_values(self, values: Rows) -> None:
        size, tall = self.job.value_size, self.spec.tile_rows
        for top, height in self.k.chunks(0, size, tall):
            rows = [values.start + top + m for m in range(tall if height is None else size % tall)]
            for m, vectors in enumerate(self._tile(rows, values.stride, self.task.scores, self.keys)):
                for offset, vector in zip(self.offsets, vectors, strict=True):
                    self._accumulate(top + m, offset, vector)

    def _add_values_with_care(self, values: Rows) -> None:
        k = self.k
        for line in k.range(self.job.value_size):
            sums = [k.var(k.constant(0, self.task.scores.vector)) for _ in self.offsets]
            for key in k.range(self.keys):
                value = values.start[key * values.stride + line].splat(k.lanes)
                for offset, total in zip(self.offsets, sums, strict=True):
                    weight = (self.line(key) + offset).load()
                    total.value = multiply_add(weight, unless_hidden(weight, value), total.value)
            for offset, total in zip(self.offsets, sums, strict=True):
                self._accumulate(line, offset, total.value)
