"""The contraction: `result[row, column] = sum of a[row, tap, depth] * b[tap, depth, column]`.

Rows are the output pixels of a window that slides over `a`, so this is convolution with no im2col buffer,
and a matrix product when the window has one tap. Pixels are grouped by which of their taps lie in the input,
and padding is never multiplied.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from lanewise.codegen.kernel import Kernel, View, offset_of
from lanewise.codegen.memory import Pointer
from lanewise.codegen.types import F32, I64
from lanewise.codegen.values import Index, Truth, ceil_div, is_static, select
from lanewise.kernels.epilogue import Epilogue, Site
from lanewise.kernels.fold import Fold
from lanewise.kernels.sweep import Sweep, flat_index
from lanewise.kernels.tiles import Factors, Run, dot_tile, outer_tile
from lanewise.kernels.transpose import transposed_vectors

Feed = Literal["packed", "in place", "copied", "transposed by tap", "transposed"]
"""How tiles get `b`: from padded panels, from where it lies, or from a block that the task packs for itself."""

_PIXEL, _COLUMN = -2, -1
_ROW_WORDS = 4  # offset in a, image, pixel, place in the task's buffer


class Contraction(NamedTuple):
    batch: tuple[int, ...]
    images: int
    image_block: int
    sweeps: tuple[Sweep, ...]
    depth: int
    depth_block: int
    columns: int
    panel: int
    """Columns in one panel."""
    panels_per_task: int
    column_tasks: tuple[int, int]
    """How many tasks divide the columns, outside the rows' tasks and inside them."""
    a: View
    """Strides: batch…, image, spatial…, depth."""
    b: View
    """Strides: batch…, panel, column, tap, depth."""
    epilogue: Epilogue
    """Axes: batch…, image, pixel, column."""
    tile_rows: int
    last_vectors: int | None
    """Vectors in the last panel, or None if it is whole."""
    feed: Feed
    dot: tuple[Fold, int] | None
    """The sum and the tile's width, if lanes lie along the depth."""
    joins_taps: bool
    """Taps along the last axis follow each other in memory, and make one run."""
    is_deep: bool
    """There are several blocks of depth."""
    depth_outside: bool
    """Each block of depth meets all the task's panels before the next begins."""
    transposes_result: bool

    @property
    def taps(self) -> int:
        return math.prod(sweep.kernel for sweep in self.sweeps)

    @property
    def pitch(self) -> int:
        """Of the tile's buffer. A dot tile needs room to overrun."""
        return 2 * self.panel if self.dot else self.panel

    def scratch_sizes(self) -> list[Any]:
        rows = math.prod([self.image_block, *(sweep.block for sweep in self.sweeps)])
        groups = math.prod(1 if sweep.interior is None else sweep.block for sweep in self.sweeps)
        runs = self.taps // (self.sweeps[-1].kernel if self.joins_taps else 1)
        kept_panels = self.panels_per_task if self.depth_outside else 1
        return [
            4 * self.tile_rows * self.pitch,
            8 * 2 * runs,
            8 * _ROW_WORDS * rows,
            8 * (2 + 2 * len(self.sweeps)) * groups,
            4 * rows * self.panel * kept_panels if self.is_deep or self.transposes_result else 0,
            0 if self.feed in ("packed", "in place") else 4 * self.taps * self.depth_block * self.panel,
        ]


class _Block(NamedTuple):
    """One panel of columns at one block of depth."""

    first_column: Index
    columns: Index
    first_depth: Index
    depth: Index
    partial: Pointer
    """Where its sums wait for further depth, or for their transpose."""


def contract(k: Kernel, spec: Contraction) -> None:
    task = _Task(k, spec)
    for block in task.blocks():
        task.multiply(block)
        if spec.transposes_result:
            with k.when(task.is_last_depth(block)):
                task.write_transposed(block)


class _Task:
    """A box of pixels times a range of panels."""

    def __init__(self, k: Kernel, spec: Contraction) -> None:
        self.k, self.spec, leading = k, spec, len(spec.batch)
        counts = [ceil_div(spec.images, spec.image_block), *(sweep.blocks for sweep in spec.sweeps)]
        position = k.unravel(k.task, [*spec.batch, spec.column_tasks[0], *counts, spec.column_tasks[1]])
        batch, (outside, image, *blocks, inside) = position[:leading], position[leading:]
        self.panels = k.block(outside + inside, spec.panels_per_task, ceil_div(spec.columns, spec.panel))
        self.images = k.block(image, spec.image_block, spec.images)
        self.box = [k.block(n, sweep.block, sweep.out) for n, sweep in zip(blocks, spec.sweeps, strict=True)]
        self.first_pixel = self._pixel([start for start, _ in self.box])
        self.pixels = math.prod(stop - start for start, stop in self.box)

        self.a = k.array(spec.a) + offset_of(batch, spec.a.strides[:leading])
        self.b = k.array(spec.b) + offset_of(batch, spec.b.strides[:leading])
        self.site = Site.origin(k, spec.epilogue).at(*batch)
        self.image_stride, *self.steps, self.a_step = spec.a.strides[leading:]
        tile, runs, rows, groups, partial, packed = k.scratch(spec.scratch_sizes())
        self.tile, self.partial, self.packed = tile.of(F32), partial.of(F32), packed.of(F32)
        self.runs, self.rows, self.groups = runs.of(I64), rows.of(I64), groups.of(I64)
        self.group_words = 2 + 2 * len(spec.sweeps)
        self.group_count = self._list_rows()

    def _pixel(self, position: Any) -> Index:
        return flat_index(position, [sweep.out for sweep in self.spec.sweeps])

    def _regions(self, axis: int = 0) -> Iterator[list[tuple[Index, Index]]]:
        if axis == len(self.box):
            yield []
            return
        for segment in self.spec.sweeps[axis].segments(self.k, *self.box[axis]):
            yield from ([segment, *rest] for rest in self._regions(axis + 1))

    def _list_rows(self) -> Index:
        """Lists the task's pixels, in groups that share their taps. Gives the number of groups."""
        k, sweeps = self.k, self.spec.sweeps
        rows, groups = k.var(0), k.var(0)
        for region in self._regions():
            first_row = rows.value
            for image, *position in k.grid([self.images, *region]):
                starts = [sweep.start(index) for sweep, index in zip(sweeps, position, strict=True)]
                offset, pixel = (
                    image * self.image_stride + offset_of(starts, self.steps),
                    self._pixel(position),
                )
                place = (image - self.images[0]) * self.pixels + pixel - self.first_pixel
                _append(self.rows, rows, [offset, image, pixel, place])
            taps = [
                tap for sweep, (first, _) in zip(sweeps, region, strict=True) for tap in sweep.taps(first)
            ]
            _append(self.groups, groups, [first_row, rows.value - first_row, *taps])
        return 1 if all(sweep.interior is None for sweep in sweeps) else groups.value

    def blocks(self) -> Iterator[_Block]:
        k, spec = self.k, self.spec
        depths = (0, ceil_div(spec.depth, spec.depth_block) if spec.is_deep else 1)
        for outer, inner in k.grid([depths, self.panels] if spec.depth_outside else [self.panels, depths]):
            level, panel = (outer, inner) if spec.depth_outside else (inner, outer)
            left, right = k.block(panel, spec.panel, spec.columns)
            top, bottom = k.block(level, spec.depth_block, spec.depth) if spec.is_deep else (0, spec.depth)
            kept = (panel - self.panels[0]) * (self.images[1] - self.images[0]) * self.pixels * spec.panel
            columns = spec.panel if spec.last_vectors is None else right - left
            yield _Block(left, columns, top, bottom - top, self.partial + (kept if spec.depth_outside else 0))

    def is_last_depth(self, block: _Block) -> Truth:
        return not self.spec.is_deep or block.first_depth + block.depth == self.spec.depth

    def _lane_counts(self, block: _Block) -> Iterator[list[Index | None]]:
        """Traces the loop's body for a whole panel and for the last one, with each vector's count."""
        lanes, last = self.k.lanes, self.spec.last_vectors
        is_single = isinstance(self.spec.columns, int) and self.spec.columns < self.spec.panel
        for is_whole in self.k.cases(not is_single and block.columns == self.spec.panel):
            if is_whole or last is None:
                yield [None] * (self.spec.panel // lanes)
            else:
                columns = self.spec.columns % self.spec.panel
                yield [*[None] * (last - 1), columns - (last - 1) * lanes]

    def _feed(self, block: _Block) -> tuple[Pointer, Index, Index]:
        """The block of `b` as tiles will read it, with its strides along taps and depth."""
        k, spec = self.k, self.spec
        panel_stride, column_stride, tap_stride, depth_stride = spec.b.strides[-4:]
        b = self.b + block.first_column // spec.panel * panel_stride + block.first_depth * depth_stride
        if spec.feed in ("packed", "in place"):
            return b, tap_stride, depth_stride

        def packed(tap: Index, depth: Index) -> Pointer:
            return self.packed + (tap * spec.depth_block + depth) * spec.panel

        if spec.feed == "copied":
            for counts in self._lane_counts(block):
                for tap, depth in k.grid([(0, spec.taps), (0, block.depth)]):
                    for n, count in enumerate(counts):
                        line = b + tap * tap_stride + depth * depth_stride + n * k.lanes * column_stride
                        (packed(tap, depth) + n * k.lanes).store(
                            line.load(count, stride=column_stride, fill=0)
                        )
        else:
            inner_taps = spec.taps if spec.feed == "transposed" else 1
            for tap in k.range(spec.taps // inner_taps):
                for column, _, flat, vector in transposed_vectors(
                    k, b + tap * tap_stride, column_stride, block.columns, block.depth * inner_taps
                ):
                    (packed(tap + flat % inner_taps, flat // inner_taps) + column).store(vector)
        return self.packed, spec.depth_block * spec.panel, spec.panel

    def _list_runs(self, group: Pointer, depth: Index, tap_stride: Index) -> Callable[[], Iterator[Run]]:
        k, spec, sweeps = self.k, self.spec, self.spec.sweeps
        ranges = [
            (0, sweep.kernel) if sweep.interior is None else (group[2 + 2 * axis], group[3 + 2 * axis])
            for axis, sweep in enumerate(sweeps)
        ]
        length = depth
        if spec.joins_taps:
            first, stop = ranges[-1]
            length, ranges[-1] = depth * (stop - first), (first, first + 1)
        if all(is_static(first, 0) and is_static(stop, 1) for first, stop in ranges):
            return lambda: iter([Run(0, 0, length)])
        count, steps = (
            k.var(0),
            [step * sweep.dilation for step, sweep in zip(self.steps, sweeps, strict=True)],
        )
        for tap in k.grid(ranges):
            flat = flat_index(tap, [sweep.kernel for sweep in sweeps])
            _append(self.runs, count, [offset_of(tap, steps), flat * tap_stride])
        total = count.value
        return lambda: (Run(self.runs[2 * run], self.runs[2 * run + 1], length) for run in k.range(total))

    def multiply(self, block: _Block) -> None:
        k, spec = self.k, self.spec
        b, tap_stride, b_step = self._feed(block)
        a = self.a + block.first_depth * self.a_step
        for index in k.range(self.group_count):
            group = self.groups + index * self.group_words
            runs = self._list_runs(group, block.depth, tap_stride)
            # Tiles of nearly equal height leave no lone rows, which would run at a fraction of the speed.
            tiles, first_row = ceil_div(group[1], spec.tile_rows), k.var(group[0])
            shorter, taller_tiles = group[1] // tiles, group[1] % tiles
            for tile in k.range(tiles):
                rows, height = (
                    self.rows + first_row.value * _ROW_WORDS,
                    shorter + select(tile < taller_tiles, 1, 0),
                )
                factors = Factors([], self.a_step, b, b_step, spec.b.strides[-3], runs)
                self._compute_tile(block, factors, a, rows, height)
                self._drain_tile(block, rows, height)
                first_row.value += height

    def _compute_tile(
        self, block: _Block, factors: Factors, a: Pointer, rows: Pointer, height: Index
    ) -> None:
        k, spec = self.k, self.spec

        def heights() -> Iterator[Factors]:
            for count in k.switch(height, range(1, spec.tile_rows + 1)):
                yield factors._replace(rows=[a + rows[m * _ROW_WORDS] for m in range(count)])

        whole = spec.panel // k.lanes
        if spec.dot:
            for tile in heights():
                dot_tile(k, tile, spec.dot[0], block.columns, spec.dot[1], self.tile, spec.pitch)
            return
        is_padded = spec.feed != "in place"
        all_counts = (
            [[None] * whole] if is_padded and spec.last_vectors == whole else self._lane_counts(block)
        )
        for counts in all_counts:
            for tile in heights():
                outer_tile(k, tile, [None] * len(counts) if is_padded else counts, self.tile, spec.pitch)

    def _drain_tile(self, block: _Block, rows: Pointer, height: Index) -> None:
        """Adds a tile to the sums of earlier depth, and keeps or writes them."""
        k, spec = self.k, self.spec
        site = self.site.moved(_COLUMN, block.first_column)
        for counts in self._lane_counts(block):
            offsets = range(0, len(counts) * k.lanes, k.lanes)
            for m in k.range(height):
                row = rows + m * _ROW_WORDS
                partial = block.partial + row[3] * spec.panel
                sums = [k.var((self.tile + m * spec.pitch + offset).load()) for offset in offsets]
                if spec.is_deep:
                    with k.when(block.first_depth > 0):
                        for total, offset in zip(sums, offsets, strict=True):
                            total.value += (partial + offset).load()
                for is_final in k.cases(not spec.transposes_result and self.is_last_depth(block)):
                    here = site.moved(-3, row[1]).moved(_PIXEL, row[2])
                    for total, offset, count in zip(sums, offsets, counts, strict=True):
                        if is_final:
                            here.moved(_COLUMN, offset).write(total.value, _COLUMN, count)
                        else:
                            (partial + offset).store(total.value)

    def write_transposed(self, block: _Block) -> None:
        corner = self.site.moved(_COLUMN, block.first_column).moved(_PIXEL, self.first_pixel)
        for image in self.k.range(*self.images):
            sums = block.partial + (image - self.images[0]) * self.pixels * self.spec.panel
            for pixel, count, column, vector in transposed_vectors(
                self.k, sums, self.spec.panel, self.pixels, block.columns, compact=True
            ):
                corner.moved(-3, image).moved(_PIXEL, pixel).moved(_COLUMN, column).write(
                    vector, _PIXEL, count
                )


def _append(table: Pointer, count: Any, words: list[Index]) -> None:
    entry = table + count.value * len(words)
    for index, word in enumerate(words):
        entry[index] = word
    count.value += 1
