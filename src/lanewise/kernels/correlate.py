"""The kernel of weight gradients. It brings a chunk of both factors into cache, and adds its products to the sums.

Each tap meets only the pixels at which it lies in the input, so padding is never multiplied.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.memory import Pointer
from lanewise.codegen.shuffles import pick
from lanewise.codegen.types import I64
from lanewise.codegen.values import Index, ceil_div, maximum, minimum, select
from lanewise.kernels.boxes import Box, clear, stage
from lanewise.kernels.correlation import Block, Correlation, Scratch, SmallGroups, Sums
from lanewise.kernels.fold import Accumulator, Fold, settle
from lanewise.kernels.sweep import Range, flat_index
from lanewise.kernels.tiles import Factors, Run, outer_tile, tile_heights


def correlate(k: Kernel, spec: Correlation) -> None:
    task = _Task(k, spec)
    block = task.block
    clear(k, block.memory, spec.sums.size)
    for chunk in task.chunks():
        for taps in task.tap_boxes():
            a = task.stage_a(chunk, taps)
            for panel in k.range(block.panels):
                b = Box(chunk, task.scratch.b, spec.sums.panel)
                stage(k, spec.b, [block.group], block.columns_of(panel), b)
                for outer in k.grid(taps[:-1]):
                    if spec.small_groups:
                        task.multiply_lanes(a, b, panel, outer, taps[-1], spec.small_groups)
                    else:
                        task.multiply_rows(a, b, panel, outer, taps[-1])
    block.write()


def add_products(
    k: Kernel, spec: Sums, factors: Factors, rows: Index, width: Index, sums: Pointer, stride: Index
) -> None:
    """So many rows follow the one in `factors`, side by side, and a panel has `width` columns."""
    whole = spec.panel // k.lanes
    for is_whole in k.cases(spec.last_vectors == whole or width == spec.panel):
        for first, height in tile_heights(k, 0, rows, spec.tile_rows):
            a, place = factors.rows[0] + first, sums + first * stride
            for count in k.switch(height, range(1, spec.tile_rows + 1)):
                own = factors._replace(rows=[a + m for m in range(count)])
                if count >= spec.tile_rows - 1:
                    own = own._replace(unroll=k.target.unroll)
                for m, vectors in enumerate(outer_tile(k, own, [None] * (whole if is_whole else spec.last_vectors))):
                    for n, vector in enumerate(vectors):
                        total = place + m * stride + n * k.lanes
                        total.store(total.load() + vector)


class _Task:
    def __init__(self, k: Kernel, spec: Correlation) -> None:
        self.k, self.spec = k, spec
        self.scratch = Scratch(*(each.of(k.real) for each in k.scratch(spec.scratch_sizes(k.lanes, k.real.bytes))))
        self.block = Block(k, spec.sums, self.scratch.sums)

    def chunks(self) -> Iterator[list[Range]]:
        k, spec = self.k, self.spec
        sizes = [spec.images, *(sweep.out for sweep in spec.sweeps)]
        blocks = [spec.image_block, *(sweep.block for sweep in spec.sweeps)]
        counts = list(map(ceil_div, sizes, blocks))
        for number in k.range(*self.block.share(math.prod(counts))):
            yield list(map(k.block, k.unravel(number, counts), blocks, sizes))

    def tap_boxes(self) -> Iterator[list[Range]]:
        """The taps that share a box of `a`."""
        steps = [1 if apart else sweep.kernel for sweep, apart in zip(self.spec.sweeps, self.spec.apart, strict=True)]
        for firsts in self.k.grid([(0, s.kernel, step) for s, step in zip(self.spec.sweeps, steps, strict=True)]):
            yield [(first, first + step) for first, step in zip(firsts, steps, strict=True)]

    def stage_a(self, chunk: list[Range], taps: list[Range]) -> Box:
        spec, channels = self.spec, self.block.rows
        if small := spec.small_groups:
            first, stop = self.block.columns
            channels = first // small.outputs * small.inputs, stop // small.outputs * small.inputs
        inputs = [sweep.inputs(*part, own) for sweep, part, own in zip(spec.sweeps, chunk[1:], taps, strict=True)]
        box = Box([chunk[0], *inputs], self.scratch.a, spec.pitch)
        stage(self.k, spec.a, [self.block.group], channels, box)
        return box

    def _meeting(self, b: Box, axis: int, tap: Index) -> Range:
        """The chunk's pixels along an axis at which a tap lies in the input."""
        sweep, (first, stop) = self.spec.sweeps[axis], b.ranges[1 + axis]
        if not sweep.is_padded:
            return first, stop
        low, high = sweep.readers((0, sweep.size), (tap, tap + 1))
        return maximum(first, low), minimum(stop, high)

    def _list_runs(self, a: Box, b: Box, taps: Sequence[Index], left: Index) -> Index:
        """Lists where each line starts in both boxes, from a pixel along the width. Gives their number."""
        k, sweeps, table, count = self.k, self.spec.sweeps, self.scratch.runs.of(I64), self.k.var(0)
        for image, *outer in k.grid([b.ranges[0], *(self._meeting(b, *each) for each in enumerate(taps[:-1]))]):
            inputs = [s.start(index) + s.reach(tap) for s, index, tap in zip(sweeps, [*outer, left], taps, strict=True)]
            entry = table + 2 * count.value
            entry[0], entry[1] = a.offset([image, *inputs]), b.offset([image, *outer, left])
            count.value += 1
        return count.value

    def _runs(self, count: Index, length: Index) -> Iterator[Run]:
        table = self.scratch.runs.of(I64)
        return (Run(table[2 * run], table[2 * run + 1], length) for run in self.k.range(count))

    def _sums(self, panel: Index, taps: Sequence[Index]) -> Pointer:
        return self.block.at(panel, flat_index(taps, [sweep.kernel for sweep in self.spec.sweeps]))

    def multiply_rows(self, a: Box, b: Box, panel: Index, outer: Sequence[Index], taps: Range) -> None:
        k, spec, block, sweep = self.k, self.spec, self.block, self.spec.sweeps[-1]
        parts = (
            sweep.segments(k, b.ranges[-1], taps)
            if spec.joins_taps
            else ((self._meeting(b, len(outer), tap), (tap, tap + 1)) for tap in k.range(*taps))
        )
        for (left, right), (tap, stop) in parts:
            count, (first, last) = self._list_runs(a, b, [*outer, tap], left), block.columns_of(panel)
            with k.when((count > 0) & (left < right)), k.apart():
                runs = lambda: self._runs(count, right - left)  # noqa: B023, E731
                factors = Factors([a.start], sweep.stride * a.pitch, b.start, b.pitch, 1, runs, None)
                rows = block.height * (stop - tap if spec.joins_taps else 1)
                sums = self._sums(panel, [*outer, tap])
                add_products(k, spec.sums, factors, rows, last - first, sums, block.row_stride)

    def multiply_lanes(
        self, a: Box, b: Box, panel: Index, outer: Sequence[Index], taps: Range, groups: SmallGroups
    ) -> None:
        """Each lane has its own element of `a`. A tile is a few taps along the width, by a panel."""
        k, sweep, (left, right) = self.k, self.spec.sweeps[-1], b.ranges[-1]
        offsets, lane_inputs = range(0, b.pitch, k.lanes), k.lanes // groups.outputs * groups.inputs  # type: ignore[arg-type]
        source = a.start + panel * (len(offsets) * lane_inputs)
        for first in k.range(*taps, groups.tile_taps):
            count = self._list_runs(a, b, [*outer, first], left)
            meetings = []
            for tap in range(groups.tile_taps):
                low, high = self._meeting(b, len(outer), first + tap)
                meetings.append((low - left, select(first + tap < taps[1], high - left, 0)))
            for member in range(groups.inputs):
                spread = [lane // groups.outputs * groups.inputs + member for lane in range(k.lanes)]
                totals = [[Accumulator(k, Fold("dot")) for _ in offsets] for _ in meetings]
                for run in self._runs(count, right - left):
                    for x in k.range(run.length):
                        pixel = source + run.a_offset + x * sweep.stride * a.pitch
                        factors = [(b.start + run.b_offset + x * b.pitch + offset).load() for offset in offsets]
                        for tap, (low, high) in enumerate(meetings):
                            with k.when((low <= x) & (x < high)):
                                for n, (total, factor) in enumerate(zip(totals[tap], factors, strict=True)):
                                    vector = (pixel + sweep.reach(tap) * a.pitch + n * lane_inputs).load()
                                    total.add(vector if groups.outputs == 1 else pick([vector], spread), factor)
                                settle(k, totals[tap])
                for tap, row in enumerate(totals):
                    with k.when(first + tap < taps[1]):
                        sums = self._sums(panel, [*outer, first + tap]) + member * self.block.row_stride
                        for offset, total in zip(offsets, row, strict=True):
                            (sums + offset).store((sums + offset).load() + total.total)
