"""The contraction kernel: it walks blocks of `b`, and multiplies each by tiles of rows."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, offset_of
from lanewise.codegen.memory import CACHE_LINE, Pointer
from lanewise.codegen.types import I32
from lanewise.codegen.values import Index, Truth, Value, ceil_div, maximum, minimum, select
from lanewise.codegen.words import sum_type
from lanewise.kernels.compensation import Compensation
from lanewise.kernels.contract_rows import Group, Row, Rows
from lanewise.kernels.contraction import Contraction, Scratch
from lanewise.kernels.decoding import NIBBLES_IN_WORD, Decoder
from lanewise.kernels.epilogue import Output, Site, batches, vectors_together, write_together
from lanewise.kernels.lookahead import Lookahead, next_weights
from lanewise.kernels.sweep import flat_index
from lanewise.kernels.tiles import Factors, decoding_tile, dot_tile, outer_tile, tile_heights
from lanewise.kernels.transpose import Matrix, transpose_into, transposed_vectors

Counts = list[Index | None]
"""For each vector across a panel, its number of lanes, where None is all."""

_IMAGE, _PIXEL, _COLUMN = -3, -2, -1
_A_PREFETCH_DISTANCE = 2048


class _Block(NamedTuple):
    """One panel of columns at one block of depth."""

    panel: Index
    columns: Index
    first_depth: Index
    depth: Index
    is_first: Truth
    is_last: Truth
    """Of the blocks that add up to the same results."""
    site: Site
    partial_sums: Pointer
    """Where its sums wait for further depth, or for their transpose."""


def contract(k: Kernel, spec: Contraction) -> None:
    task = _Task(k, spec)
    for block in task.blocks():
        task.multiply(block)
        if spec.transposes_result:
            with k.when(block.is_last):
                task.write_transposed(block)


class _Task:
    def __init__(self, k: Kernel, spec: Contraction) -> None:
        self.k, self.spec, leading = k, spec, len(spec.batch)
        row_tasks = [ceil_div(spec.images, spec.image_block), *(sweep.blocks for sweep in spec.sweeps)]
        if spec.batch_inside:
            outside, *row_blocks, group, inside = k.unravel(
                k.task, [spec.column_tasks[0], *row_tasks, *spec.batch, spec.column_tasks[1]]
            )
            batch = [group]
        else:
            position = k.unravel(k.task, [*spec.batch, spec.column_tasks[0], *row_tasks, spec.column_tasks[1]])
            batch, (outside, *row_blocks, inside) = position[:leading], position[leading:]
        self.batch = batch
        self.panels = k.block(outside + inside, spec.panels_per_task, ceil_div(spec.columns, spec.panel))
        self.b = k.array(spec.b) + offset_of(batch, spec.b.strides[:leading])
        self.site = Site.origin(k, spec.epilogue).at(*batch)
        self.scratch = Scratch(*k.scratch(spec.scratch_sizes(k.target)))
        self.sum_type = sum_type(spec.words) if spec.words else k.real
        self.tile = self.scratch.tile.of(self.sum_type)
        a = k.array(spec.a) + offset_of(batch, spec.a.strides[:leading])
        self.rows = Rows(k, spec, a, row_blocks, self.scratch)
        with k.unless_prepared(flat_index([*batch, *row_blocks], [*spec.batch, *row_tasks])):
            self.rows.prepare()
        self.rate = self._fetching_rate() if spec.lookahead_lines else 0

    def blocks(self) -> Iterator[_Block]:
        k, spec = self.k, self.spec
        levels = (0, ceil_div(spec.depth, spec.depth_block) if spec.is_deep else 1)
        for outer, inner in k.grid([levels, self.panels] if spec.depth_outside else [self.panels, levels]):
            level, panel = (outer, inner) if spec.depth_outside else (inner, outer)
            left, right = k.block(panel, spec.panel, spec.columns)
            top, bottom = k.block(level, spec.depth_block, spec.depth) if spec.is_deep else (0, spec.depth)
            kept = (panel - self.panels[0]) * self.rows.count * spec.panel if spec.depth_outside else 0
            yield _Block(
                panel=panel,
                columns=spec.panel if spec.last_vectors is None else right - left,
                first_depth=top,
                depth=bottom - top,
                is_first=top == 0,
                is_last=not spec.is_deep or bottom == spec.depth,
                site=self.site.moved(_COLUMN, left),
                partial_sums=self.scratch.partial_sums.of(self.sum_type) + kept,
            )

    def multiply(self, block: _Block) -> None:
        k, spec, rows = self.k, self.spec, self.rows
        b, tap_stride, b_step = self._feed(block)
        a, next_block, fetched = rows.a + block.first_depth * rows.depth_stride, self._next_block(block), k.var(0)
        stretches = (spec.depth_block * spec.panel, tap_stride) if spec.is_deep and spec.taps > 1 else None
        lookahead = Lookahead(next_block, self.rate, spec.lookahead_lines, stretches) if spec.lookahead_lines else None
        for is_first, is_last in rows.passes():
            part = block._replace(is_first=block.is_first & is_first, is_last=block.is_last & is_last)
            for group in rows.groups():
                runs = rows.runs(group, block.depth, tap_stride)
                factors = Factors([], rows.depth_stride, b, b_step, spec.b.strides[-3], runs, spec.words, spec.chains)
                if spec.compensation:
                    factors = self._compensated(factors, spec.compensation, block, group)
                for first, height in tile_heights(k, *group.rows, spec.tile_rows):
                    if spec.prefetches and not spec.dot:
                        # The first few tiles each fetch one cache line of the next block for each step of depth.
                        upcoming = select(fetched.value < spec.panel, (next_block + fetched.value).address, b.address)
                        factors = factors._replace(upcoming=b.at(upcoming))
                        fetched.value += CACHE_LINE // b.element.bytes
                    self._multiply_tile(part, factors._replace(lookahead=lookahead), a, first, height)

    def _fetching_rate(self) -> Index:
        """From how many tiles read each tap, on average."""
        spec, readings = self.spec, self.k.var(0)
        for (first, stop), taps in self.rows.groups():
            counts = (ceil_div(high - low, s.tap_step) for (low, high), s in zip(taps, spec.sweeps, strict=True))
            readings.value += ceil_div(stop - first, spec.tile_rows) * math.prod(counts)
        rate: Index = ceil_div(spec.panel, maximum(readings.value // spec.taps, 1))
        return rate

    def _compensated(self, factors: Factors, compensation: Compensation, block: _Block, group: Group) -> Factors:
        k, start = self.k, self.scratch.initial_sums.of(I32)
        taps = (flat_index(tap, [sweep.kernel for sweep in self.spec.sweeps]) for tap in k.grid(group.taps))
        compensation.write(k, [*self.batch, block.panel], taps, block.first_depth == 0, start, self.spec.panel)
        return factors._replace(initial=start, flips=compensation.flip_offset != 0)

    def write_transposed(self, block: _Block) -> None:
        k, rows, panel = self.k, self.rows, self.spec.panel
        for image in k.range(*rows.images):
            sums = block.partial_sums + (image - rows.images[0]) * rows.pixels * panel
            corner = block.site.moved(_IMAGE, image).moved(_PIXEL, rows.first_pixel)
            matrix = Matrix(sums, panel, rows.pixels, block.columns)
            for pixel, count, column, vector in transposed_vectors(
                k, matrix, reads_in_order=False, unrolled=self.spec.writes_from_registers
            ):
                corner.moved(_PIXEL, pixel).moved(_COLUMN, column).write(vector, _PIXEL, count)

    def _b_at(self, panel: Index, depth: Index) -> Pointer:
        if self.spec.decoding and self.spec.decoding.nibble_bias is not None:
            depth //= NIBBLES_IN_WORD
        return self.b + offset_of((panel, 0, 0, depth), self.spec.b.strides[-4:])

    def _next_block(self, block: _Block) -> Pointer:
        """The block of `b` that this thread is likely to need next."""
        panel, deeper = block.panel, block.first_depth + self.spec.depth_block
        if self.spec.depth_outside:
            is_last = panel + 1 == self.panels[1]
            return self._b_at(select(is_last, self.panels[0], panel + 1), select(is_last, deeper, block.first_depth))
        after = select((panel + 1) * self.spec.panel < self.spec.columns, panel + 1, 0)
        own = self._b_at(select(block.is_last, after, panel), select(block.is_last, 0, deeper))
        return next_weights(self.k, own, self.spec.following, block.is_last & (panel + 1 == self.panels[1]))

    @property
    def _has_one_short_panel(self) -> bool:
        return isinstance(self.spec.columns, int) and self.spec.columns < self.spec.panel

    def _counts(self, is_whole: bool) -> Counts:
        spec, lanes = self.spec, self.k.lanes
        if is_whole or spec.last_vectors is None:
            return [None] * (spec.panel // lanes)
        return [
            *[None] * (spec.last_vectors - 1),
            spec.columns % spec.panel - (spec.last_vectors - 1) * lanes,
        ]

    def _panel_cases(self, block: _Block) -> Iterator[Counts]:
        """Traces the loop's body for a whole panel, and for the last."""
        is_whole = not self._has_one_short_panel and block.columns == self.spec.panel
        return map(self._counts, self.k.cases(is_whole))

    def _feed(self, block: _Block) -> tuple[Pointer, Index, Index]:
        """The block of `b` as tiles will read it, with its strides along taps and depth."""
        spec, b = self.spec, self._b_at(block.panel, block.first_depth)
        packed = self.scratch.packed_b.of(self.k.real), spec.depth_block * spec.panel, spec.panel
        fed = b, spec.b.strides[-2], spec.b.strides[-1]
        if spec.feed not in ("packed", "in place"):
            self._pack(block, b)
            fed = packed
        if not spec.decoding or spec.decoding.in_tiles:
            return fed
        for counts in self._panel_cases(block):
            self._decoder(block).decode_into(packed[0], spec.panel, fed[0], fed[2], block.depth, self._readable(counts))
        return packed

    def _decoder(self, block: _Block) -> Decoder:
        assert self.spec.decoding
        return Decoder(self.k, self.spec.decoding, block.panel, block.first_depth)

    def _readable(self, counts: Counts) -> Counts:
        """Only where `b` lies does its last panel lack padding."""
        return counts if self.spec.feed == "in place" else [None] * len(counts)

    def _pack(self, block: _Block, b: Pointer) -> None:
        k, spec, (column_stride, tap_stride, depth_stride) = self.k, self.spec, self.spec.b.strides[-3:]

        packed_b: Pointer = self.scratch.packed_b.of(k.real)

        def packed(tap: Index, depth: Index) -> Pointer:
            return packed_b + (tap * spec.depth_block + depth) * spec.panel

        if spec.feed == "copied":
            for counts in self._panel_cases(block):
                for tap, depth in k.grid([(0, spec.taps), (0, block.depth)]):
                    for n, count in enumerate(counts):
                        line = b + tap * tap_stride + depth * depth_stride + n * k.lanes * column_stride
                        (packed(tap, depth) + n * k.lanes).store(line.load(count, stride=column_stride, fill=0))
        elif spec.feed == "transposed by tap":
            for tap in k.range(spec.taps):
                matrix = Matrix(b + tap * tap_stride, column_stride, block.columns, block.depth)
                transpose_into(k, matrix, packed(tap, 0), spec.panel)
        else:
            matrix = Matrix(b, column_stride, block.columns, block.depth * spec.taps)
            for column, _, flat, vector in transposed_vectors(k, matrix, reads_in_order=True, unrolled=True):
                (packed(flat % spec.taps, flat // spec.taps) + column).store(vector)

    def _multiply_tile(self, block: _Block, factors: Factors, a: Pointer, first: Index, height: Index) -> None:
        k, spec = self.k, self.spec

        def of_height(count: int) -> Factors:
            rows = [a + self.rows[first + m].offset for m in range(count)]
            if count >= spec.tile_rows - 1:
                return factors._replace(rows=rows, unroll=k.target.unroll)
            return factors._replace(rows=rows, upcoming=None)  # short tiles are rare, and wait on their loads

        is_common = (height == spec.tile_rows) & (self._has_one_short_panel or block.columns == spec.panel)
        for writes_itself in k.cases(spec.writes_from_registers and not spec.transposes_result and is_common):
            if writes_itself:
                counts = self._counts(not self._has_one_short_panel)
                for m, vectors in enumerate(outer_tile(k, of_height(spec.tile_rows), self._readable(counts))):
                    for output in self._outputs(block, self.rows[first + m], vectors, counts):
                        write_together([output], _COLUMN)
                continue
            with k.apart():
                self._sum_into_buffer(block, of_height, height)
            self._drain_tile(block, first, height)

    def _sum_into_buffer(self, block: _Block, of_height: Callable[[int], Factors], height: Index) -> None:
        k, spec, heights = self.k, self.spec, range(1, self.spec.tile_rows + 1)
        decoder = self._decoder(block) if spec.decoding and spec.decoding.in_tiles else None
        if spec.dot:
            for count in k.switch(height, heights):
                factors, distance = of_height(count)._replace(decoder=decoder), _A_PREFETCH_DISTANCE * spec.prefetches
                dot_tile(k, factors, spec.dot, block.columns, self.tile, spec.tile_pitch, distance)
            return
        are_alike = spec.feed != "in place" and spec.last_vectors == spec.panel // k.lanes
        for counts in map(self._readable, [self._counts(True)] if are_alike else self._panel_cases(block)):
            for count in k.switch(height, heights):
                if decoder:
                    decoding_tile(k, of_height(count), decoder, counts, self.tile, spec.tile_pitch)
                    continue
                for m, vectors in enumerate(outer_tile(k, of_height(count), counts)):
                    for n, vector in enumerate(vectors):
                        (self.tile + (m * spec.tile_pitch + n * k.lanes)).store(vector)

    def _outputs(self, block: _Block, row: Row, vectors: list[Value], counts: Counts) -> Iterator[Output]:
        site = block.site.moved(_IMAGE, row.image).moved(_PIXEL, row.pixel)
        for n, (vector, count) in enumerate(zip(vectors, counts, strict=True)):
            yield Output(site.moved(_COLUMN, n * self.k.lanes), vector, count)

    def _drain_tile(self, block: _Block, first: Index, height: Index) -> None:
        """Adds a tile to the sums of earlier depth, and keeps or writes them."""
        k, spec, together = self.k, self.spec, vectors_together(self.k, self.spec.epilogue)
        for counts in self._panel_cases(block):
            offsets, step = range(0, len(counts) * k.lanes, k.lanes), max(1, together // len(counts))
            for top in k.range(0, height, step):
                numbers = [top, *(minimum(top + m, height - 1) for m in range(1, step))]
                rows = [self.rows[first + m] for m in numbers]
                kept = [block.partial_sums + row.place * spec.panel + offset for row in rows for offset in offsets]
                sums = [k.var((self.tile + m * spec.tile_pitch + offset).load()) for m in numbers for offset in offsets]
                for is_first in k.cases(block.is_first):
                    for total, place in [] if is_first else zip(sums, kept, strict=True):
                        total.value += place.load()
                for is_final in k.cases(not spec.transposes_result and block.is_last):
                    vectors = [total.value for total in sums]
                    if is_final:
                        lines = zip(rows, batches(vectors, len(counts)), strict=True)
                        outputs = [each for line in lines for each in self._outputs(block, *line, counts)]
                        for some in batches(outputs, together):
                            write_together(some, _COLUMN)
                    else:
                        for vector, place in zip(vectors, kept, strict=True):
                            place.store(vector)
