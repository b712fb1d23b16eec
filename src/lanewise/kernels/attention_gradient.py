"""The gradients of attention, from its arguments alone.

A panel of queries goes through the keys twice. The first pass keeps the weights and their gradients, a line for each
key, and finds each query's totals. The second makes them the gradients of the scores, and multiplies those out. So no
product is computed twice, and memory grows only with the number of keys.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lanewise.codegen.kernel import Kernel, View
from lanewise.codegen.memory import Pointer
from lanewise.codegen.values import Index, Truth, Value, ceil_div, minimum, multiply_add
from lanewise.kernels.attention import Attention, are_finite, fill, is_hidden, origin_of, reciprocal, unless_hidden
from lanewise.kernels.attention_products import Product, multiply, multiply_with_care
from lanewise.kernels.attention_scores import Queries, Rows, Scores, Softmax
from lanewise.kernels.floats import choose
from lanewise.kernels.transpose import Matrix, transpose_into
from lanewise.kernels.vector_math import exp_of_negative


class _Memory(NamedTuple):
    """A thread's scratch memory: the number of elements in each part, or pointers to them."""

    k: Any
    v: Any
    dk: Any
    dv: Any
    q: Any
    dy: Any
    dq: Any
    q_lines: Any
    dy_lines: Any
    weights: Any
    slopes: Any
    """The gradients of the weights, and then of the scores."""
    block_peaks: Any
    is_seen: Any
    """For each block of keys."""
    peaks: Any
    totals: Any
    decays: Any
    means: Any
    """Of a query's slopes, under its weights."""


class MaskGradient(NamedTuple):
    """Heads that share a mask take turns in a few tasks, each of which adds to its own copy of the gradient."""

    sums: View
    """Strides: share, part, batch…, query, key. Along the queries it has room for a panel, even with a stride of 0."""
    shared: tuple[int, ...]
    """The size of each axis that the mask is broadcast along, and 1 for the others."""
    shares: int


class Gradients(NamedTuple):
    """A task is one part of the panels of all heads that share their keys."""

    attention: Attention
    spread: tuple[int, ...]
    """The sizes of the batch's axes but the last, or 1 where one task takes several."""
    parts: int
    vectors: int
    """Across a panel."""
    tile_rows: int
    tile_vectors: tuple[int, int]
    """Along a key, and along a value."""
    dy: View
    dq: View
    dk: View
    """This and `dv` have a first axis for the parts."""
    dv: View
    dmask: MaskGradient | None

    def pitches(self, lanes: int) -> list[int]:
        """Of staged keys and values. Rows a large power of two apart would fall into few cache sets."""
        whole = (ceil_div(size, lanes) * lanes for size in (self.attention.size, self.attention.value_size))
        return [pitch + lanes * (pitch % 128 == 0) for pitch in whole]

    def scratch_sizes(self, lanes: int, itemsize: int) -> list[Any]:
        job, pitches, width = self.attention, self.pitches(lanes), self.vectors * lanes
        blocks, keys = ceil_div(job.keys, job.key_block), job.keys + self.tile_rows
        by_key, by_query = ([rows * pitch for pitch in pitches] for rows in (keys, width + self.tile_rows))
        panel = *by_query, by_query[0], *by_query, keys * width, keys * width, blocks * width, blocks, *[width] * 4
        return [itemsize * count for count in _Memory(*by_key, *by_key, *panel)]


def attend_back(k: Kernel, spec: Gradients) -> None:
    job, width = spec.attention, spec.vectors * k.lanes
    shared, shares = spec.dmask[1:] if spec.dmask else ((1,) * len(spec.spread), 1)
    *own, share, part = k.unravel(k.task, [*spec.spread, shares, spec.parts])
    for turn in k.range(share, math.prod(shared), shares):
        position = [a + b for a, b in zip(own, k.unravel(turn, shared), strict=True)]
        keys = _Keys(k, spec, position, share, part)
        for number in k.range(part, ceil_div(job.queries, width) * job.batch[-1], spec.parts):
            first, head = number // job.batch[-1] * width, [*position, number % job.batch[-1]]
            _Panel(keys, Queries(head, first, minimum(job.queries - first, width), width)).run()
        keys.finish()


def _write_rows(k: Kernel, rows: Rows, count: Index, size: int, place: Rows, scale: Value | None = None) -> None:
    for row in k.range(count):
        for first, lanes in k.chunks(0, size, k.lanes):
            vector = (rows.start + row * rows.stride + first).load()
            (place.start + row * place.stride + first).store(vector if scale is None else vector * scale, lanes)


def _rows_of(k: Kernel, view: View, position: Sequence[Index]) -> Rows:
    return Rows(origin_of(k, view, position), view.strides[-2])


class _Keys:
    """The keys and values of one head, and the sums of their gradients."""

    def __init__(self, k: Kernel, spec: Gradients, position: list[Index], share: Index, part: Index) -> None:
        self.k, self.spec, self.position, self.share, self.part = k, spec, position, share, part
        self.job, (self.pitch, self.value_pitch) = job, _ = spec.attention, spec.pitches(k.lanes)
        self.memory = memory = _Memory(
            *(each.of(k.real) for each in k.scratch(spec.scratch_sizes(k.lanes, k.real.bytes)))
        )
        self.zeros, self.may_hide = k.constant(0, memory.k.vector), bool(job.mask or job.is_causal)
        for view, size, pitch, staged, sums in (
            (job.k, job.size, self.pitch, memory.k, memory.dk),
            (job.v, job.value_size, self.value_pitch, memory.v, memory.dv),
        ):
            _rows_of(k, view, position).staged(k, job.keys, size, staged, pitch)
            fill(k, staged + job.keys * pitch, spec.tile_rows * pitch, self.zeros)
            fill(k, sums, (job.keys + spec.tile_rows) * pitch, self.zeros)
        self.needs_care: Truth = self.may_hide and ~are_finite(k, memory.k, self.pitch, job.keys, job.size)

    def finish(self) -> None:
        k, job, spec, place = self.k, self.job, self.spec, [self.part, *self.position]
        _write_rows(k, Rows(self.memory.dk, self.pitch), job.keys, job.size, _rows_of(k, spec.dk, place))
        _write_rows(k, Rows(self.memory.dv, self.value_pitch), job.keys, job.value_size, _rows_of(k, spec.dv, place))


class _Panel:
    def __init__(self, keys: _Keys, queries: Queries) -> None:
        self.k, self.spec, self.job, self.memory = keys.k, keys.spec, keys.job, keys.memory
        self.keys, self.queries, self.place = keys, queries, [*queries.head, queries.first]
        self.softmax = Softmax(self.memory.peaks, self.memory.totals, self.memory.decays)

    def run(self) -> None:
        k, job, memory, count = self.k, self.job, self.memory, self.queries.size
        needs_care = self._begin()
        for number, block in self._blocks():
            sight = block.sight()
            is_seen = ~sight.hides_all if sight else True
            if sight:
                memory.is_seen[number] = (~sight.hides_all).to(k.real)
            with k.when(is_seen):
                self._multiply_lines(block)
                block.hide(sight)
                block.weigh(self.softmax, self.keys.may_hide)
                self._add_to_means(number, block)
        for column in k.range(0, count, k.lanes):
            (memory.totals + column).store(inverse := reciprocal((memory.totals + column).load()))
            (memory.means + column).store((memory.means + column).load() * inverse)
        for number, block in self._blocks():
            with k.when(job.mask is None or memory.is_seen[number] != 0):
                self._through_softmax(number, block)
                if self.spec.dmask:
                    self._add_to_mask(self.spec.dmask, block)
                for is_careful in k.cases(needs_care):
                    for product in self._products(block):
                        (multiply_with_care if is_careful else multiply)(k, product)
        dq = _rows_of(k, self.spec.dq, self.place)
        _write_rows(k, Rows(memory.dq, self.keys.pitch), count, job.size, dq, job.scale(k))

    def _begin(self) -> Truth:
        """Says whether a hidden score could meet a factor that its zero would not cancel."""
        k, job, memory, keys, (_, _, count, width) = self.k, self.job, self.memory, self.keys, self.queries
        q = _rows_of(k, job.q, self.place).staged(k, count, job.size, memory.q, keys.pitch)
        dy = _rows_of(k, self.spec.dy, self.place).staged(k, count, job.value_size, memory.dy, keys.value_pitch)
        _write_rows(k, q, count, job.size, q, job.scale(k))
        needs_care = keys.needs_care
        for rows, size, lines in ((q, job.size, memory.q_lines), (dy, job.value_size, memory.dy_lines)):
            transpose_into(k, Matrix(*rows, count, size), lines, width)
            if keys.may_hide:
                needs_care |= ~are_finite(k, *rows, count, size)
        fill(k, memory.dq, (count + self.spec.tile_rows) * keys.pitch, keys.zeros)
        fill(k, memory.means, width, keys.zeros)
        self.softmax.begin(k, width)
        return needs_care

    def _blocks(self) -> Iterator[tuple[Index, Scores]]:
        k, job, (_, first, count, width) = self.k, self.job, self.queries
        stop = minimum(job.keys, first + count) if job.is_causal else job.keys
        for number in k.range(ceil_div(stop, job.key_block)):
            start, end = k.block(number, job.key_block, stop)
            yield number, Scores(k, job, self.queries, start, end - start, self.memory.weights + start * width)

    def _slopes(self, block: Scores, key: Index = 0) -> Pointer:
        slopes: Pointer = self.memory.slopes + block.first_key * block.width + key * block.width
        return slopes

    def _multiply_lines(self, block: Scores) -> None:
        """The scores, and the gradients of the weights."""
        k, job, memory, spec, width = self.k, self.job, self.memory, self.spec, block.width
        for vectors in k.switch(ceil_div(block.count, k.lanes), range(1, spec.vectors + 1)):
            for rows, pitch, lines, depth, result in (
                (memory.k, self.keys.pitch, memory.q_lines, job.size, block.lines),
                (memory.v, self.keys.value_pitch, memory.dy_lines, job.value_size, self._slopes(block)),
            ):
                a = Matrix(rows + block.first_key * pitch, pitch, block.keys, depth)
                tile = spec.tile_rows, vectors
                multiply(k, Product(a, lines, result, width, vectors * k.lanes, tile, adds=False))

    def _add_to_means(self, number: Index, block: Scores) -> None:
        """Like the totals, they are relative to the peaks so far."""
        k, memory = self.k, self.memory
        sums = [k.var(self.keys.zeros) for _ in block.offsets]
        for key in k.range(block.keys):
            for offset, total in zip(block.offsets, sums, strict=True):
                weight, slope = ((line + offset).load() for line in (block.line(key), self._slopes(block, key)))
                slope = unless_hidden(weight, slope) if self.keys.may_hide else slope
                total.value = multiply_add(weight, slope, total.value)
        for offset, total in zip(block.offsets, sums, strict=True):
            mean = memory.means + offset
            mean.store(multiply_add(mean.load(), (memory.decays + offset).load(), total.value))
            (memory.block_peaks + number * block.width + offset).store((memory.peaks + offset).load())

    def _through_softmax(self, number: Index, block: Scores) -> None:
        """Leaves the final weights, and the scores' gradients. Both are −0 where hidden, as in the last tile's rest."""
        k, memory, zeros = self.k, self.memory, self.keys.zeros
        for column in k.range(0, block.count, k.lanes):
            fall = (memory.block_peaks + number * block.width + column).load() - (memory.peaks + column).load()
            factor, mean = exp_of_negative(fall) * (memory.totals + column).load(), (memory.means + column).load()
            for key in k.range(block.keys):
                places = block.line(key) + column, self._slopes(block, key) + column
                kept, slope = (place.load() for place in places)
                weight = kept * factor
                for place, vector in zip(places, (weight, multiply_add(weight, slope - mean, zeros)), strict=True):
                    place.store(choose(is_hidden(kept), kept, vector) if self.keys.may_hide else vector)
        rest = (ceil_div(block.keys, self.spec.tile_rows) * self.spec.tile_rows - block.keys) * block.width
        for lines in (block.line(block.keys), self._slopes(block, block.keys)):
            fill(k, lines, rest, k.constant(-0.0, zeros.type))

    def _add_to_mask(self, dmask: MaskGradient, block: Scores) -> None:
        corner = origin_of(self.k, dmask.sums, [self.keys.share, self.keys.part, *self.place, block.first_key])
        for key in self.k.range(block.keys):
            for first, lanes in self.k.chunks(0, block.count, self.k.lanes):
                place = corner + key * dmask.sums.strides[-1] + first
                place.store(place.load(lanes) + (self._slopes(block, key) + first).load(), lanes)

    def _products(self, block: Scores) -> Iterator[Product]:
        """Those that add to the gradients of the values, the keys and the queries."""
        job, memory, (pitch, value_pitch) = self.job, self.memory, self.spec.pitches(self.k.lanes)
        tile, value_tile = ((self.spec.tile_rows, vectors) for vectors in self.spec.tile_vectors)
        weights = Matrix(block.lines, block.width, block.keys, block.count)
        slopes, start = weights._replace(start=self._slopes(block)), block.first_key
        yield Product(weights, memory.dy, memory.dv + start * value_pitch, value_pitch, job.value_size, value_tile)
        yield Product(slopes, memory.q, memory.dk + start * pitch, pitch, job.size, tile)
        turned = Matrix(slopes.start, 1, block.count, block.keys, block.width)
        yield Product(turned, memory.k + start * pitch, memory.dq, pitch, job.size, tile)
