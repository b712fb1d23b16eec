"""The kernel of weight gradients. It brings a chunk of both factors into cache, and adds its products to the sums.

Each tap meets only the pixels at which it lies in the input, so padding is never multiplied.
"""

import math
from collections.abc import Iterator, Sequence

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.memory import Pointer
from lanewise.codegen.shuffles import pick
from lanewise.codegen.types import I64
from lanewise.codegen.values import Index, Truth, ceil_div, maximum, minimum, select
from lanewise.kernels.boxes import Box, clear, stage, stretches
from lanewise.kernels.correlation import Block, Correlation, Scratch, SmallGroups, Sums
from lanewise.kernels.fetch_list import FetchList
from lanewise.kernels.fold import Accumulator, Fold, settle
from lanewise.kernels.sweep import Range, flat_index
from lanewise.kernels.tiles import Factors, Run, outer_tile, tile_heights


def correlate(k: Kernel, spec: Correlation) -> None:
    if spec.alarm:
        with k.when(k.array(spec.alarm)[0] == 0):
            k.leave()
    task = _Task(k, spec)
    block, (first, stop) = task.block, task.block.share(math.prod(task.chunk_grid))
    clear(k, task.scratch.sums, spec.sums.size)
    for number in k.range(first, stop):
        chunk = task.chunk(number)
        task.list_fetches(number + 1, stop if spec.prefetches else first)
        for taps in task.tap_boxes():
            a = stage(k, spec.a, [block.group], task.a_channels, task.box_of_a(chunk, taps))
            for panel in k.range(block.panels):
                b = Box(chunk, task.scratch.b, spec.sums.panel)
                b = stage(k, spec.b, [block.group], block.columns_of(panel), b)
                for outer in k.grid(taps[:-1]):
                    if spec.small_groups:
                        for vectors in _vector_counts(k, spec.sums, block.width_of(panel)):
                            with k.apart():
                                task.multiply_lanes(a, b, panel, vectors, outer, taps[-1], spec.small_groups)
                    else:
                        task.multiply_rows(a, b, panel, outer, taps[-1])
    for panel in k.range(block.panels):
        block.write(panel, task.sums_at(panel, [0] * len(spec.sweeps)))


def _vector_counts(k: Kernel, spec: Sums, width: Index) -> Iterator[int]:
    """In a panel of this width."""
    whole = spec.panel // k.lanes
    for is_whole in k.cases(spec.last_vectors == whole or width == spec.panel):
        yield whole if is_whole else spec.last_vectors


def add_products(
    k: Kernel,
    spec: Sums,
    factors: Factors,
    shape: tuple[Index, Index],
    sums: Pointer,
    stride: Index,
    fetches: FetchList,
    is_first: Truth = False,
) -> None:
    """To so many rows and columns of one panel. The rows follow the one in `factors`, side by side."""
    for width in _vector_counts(k, spec, shape[1]):
        for first, height in tile_heights(k, 0, shape[0], spec.tile_rows):
            a, place = factors.rows[0] + first, sums + first * stride
            fetches.take_turn()
            for count in k.switch(height, range(1, spec.tile_rows + 1)):
                own = factors._replace(rows=[a + m for m in range(count)])
                if count >= spec.tile_rows - 1:
                    own = own._replace(unroll=k.target.unroll)
                tile = outer_tile(k, own, [None] * width)
                for replaces in k.cases(is_first):
                    for m, vectors in enumerate(tile):
                        for n, vector in enumerate(vectors):
                            total = place + m * stride + n * k.lanes
                            total.store(vector if replaces else total.load() + vector)


class _Task:
    def __init__(self, k: Kernel, spec: Correlation) -> None:
        self.k, self.spec = k, spec
        self.scratch = Scratch(*(each.of(k.real) for each in k.scratch(spec.scratch_sizes(k.lanes, k.real.bytes))))
        self.block, self.fetches = Block(k, spec.sums), FetchList(k, self.scratch.fetch_list)
        self.sizes = [spec.images, *(sweep.out for sweep in spec.sweeps)]
        self.blocks = [spec.image_block, *(sweep.block for sweep in spec.sweeps)]
        self.chunk_grid, self.a_channels = list(map(ceil_div, self.sizes, self.blocks)), self.block.rows
        if small := spec.small_groups:
            first, stop = self.block.columns
            self.a_channels = first // small.outputs * small.inputs, stop // small.outputs * small.inputs

    def chunk(self, number: Index) -> list[Range]:
        return list(map(self.k.block, self.k.unravel(number, self.chunk_grid), self.blocks, self.sizes))

    def list_fetches(self, number: Index, stop: Index) -> None:
        k, spec, block = self.k, self.spec, self.block
        self.fetches.clear()
        with k.when(number < stop):
            chunk = self.chunk(number)
            a, b = self.box_of_a(chunk, self._last_taps()), Box(chunk, self.scratch.b, 0)
            for images, channels, box in ((spec.a, self.a_channels, a), (spec.b, block.columns, b)):
                for _, pixels in stretches(k, images, [block.group], channels, box):
                    self.fetches.add(pixels)
            last = spec.sweeps[-1].kernel
            if spec.small_groups:
                tiles = ceil_div(last, spec.small_groups.tile_taps) * spec.small_groups.inputs
                tiles *= math.prod(stop - first for first, stop in chunk[:-1])
            else:
                rows = block.height * (last if spec.joins_taps else 1)
                tiles = ceil_div(rows, spec.sums.tile_rows) * (1 if spec.joins_taps else last)
            self.fetches.spread_over(block.panels * spec.sums.taps // last * tiles)

    def _last_taps(self) -> list[Range]:
        return [((s.kernel - 1) * apart, s.kernel) for s, apart in zip(self.spec.sweeps, self.spec.apart, strict=True)]

    def tap_boxes(self) -> Iterator[list[Range]]:
        """The taps that share a box of `a`."""
        steps = [1 if apart else sweep.kernel for sweep, apart in zip(self.spec.sweeps, self.spec.apart, strict=True)]
        for firsts in self.k.grid([(0, s.kernel, step) for s, step in zip(self.spec.sweeps, steps, strict=True)]):
            yield [(first, first + step) for first, step in zip(firsts, steps, strict=True)]

    def box_of_a(self, chunk: list[Range], taps: list[Range]) -> Box:
        inputs = [sweep.inputs(*part, own) for sweep, part, own in zip(self.spec.sweeps, chunk[1:], taps, strict=True)]
        return Box([chunk[0], *inputs], self.scratch.a, self.spec.pitch)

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

    def sums_at(self, panel: Index, taps: Sequence[Index]) -> Pointer:
        spec, block, tap = self.spec.sums, self.block, flat_index(taps, [sweep.kernel for sweep in self.spec.sweeps])
        sums: Pointer = self.scratch.sums
        return sums + panel * spec.taps * block.height * spec.panel + tap * block.tap_stride

    def multiply_rows(self, a: Box, b: Box, panel: Index, outer: Sequence[Index], taps: Range) -> None:
        k, spec, block, sweep = self.k, self.spec, self.block, self.spec.sweeps[-1]
        parts = (
            sweep.segments(k, b.ranges[-1], taps)
            if spec.joins_taps
            else ((self._meeting(b, len(outer), tap), (tap, tap + 1)) for tap in k.range(*taps))
        )
        for (left, right), (tap, stop) in parts:
            count = self._list_runs(a, b, [*outer, tap], left)
            with k.when((count > 0) & (left < right)), k.apart():
                runs = lambda: self._runs(count, right - left)  # noqa: B023, E731
                factors = Factors([a.start], sweep.stride * a.pitch, b.start, b.pitch, 1, runs, None)
                rows = block.height * (stop - tap if spec.joins_taps else 1)
                sums = self.sums_at(panel, [*outer, tap])
                add_products(k, spec.sums, factors, (rows, block.width_of(panel)), sums, block.row_stride, self.fetches)

    def multiply_lanes(
        self, a: Box, b: Box, panel: Index, vectors: int, outer: Sequence[Index], taps: Range, groups: SmallGroups
    ) -> None:
        """Each lane has its own element of `a`. A tile is a few taps along the width, by a panel."""
        k, sweep, (left, right) = self.k, self.spec.sweeps[-1], b.ranges[-1]
        lane_inputs = k.lanes // groups.outputs * groups.inputs
        source = a.start + panel * (self.spec.sums.panel // k.lanes * lane_inputs)
        for first in k.range(*taps, groups.tile_taps):
            count = self._list_runs(a, b, [*outer, first], left)
            meetings = []
            for tap in range(groups.tile_taps):
                low, high = self._meeting(b, len(outer), first + tap)
                meetings.append((low - left, select(first + tap < taps[1], high - left, 0)))
            for member in range(groups.inputs):
                spread = [lane // groups.outputs * groups.inputs + member for lane in range(k.lanes)]
                totals = [[Accumulator(k, Fold("dot")) for _ in range(vectors)] for _ in meetings]
                for run in self._runs(count, right - left):
                    self.fetches.take_turn()
                    for x, met in _meeting_taps(k, run.length, meetings):
                        pixel = source + run.a_offset + x * sweep.stride * a.pitch
                        for n in range(vectors):
                            factor = (b.start + run.b_offset + x * b.pitch + n * k.lanes).load()
                            for tap in met:
                                vector = (pixel + sweep.reach(tap) * a.pitch + n * lane_inputs).load()
                                totals[tap][n].add(vector if groups.outputs == 1 else pick([vector], spread), factor)
                                settle(k, [totals[tap][n]])
                for tap, row in enumerate(totals):
                    with k.when(first + tap < taps[1]):
                        sums = self.sums_at(panel, [*outer, first + tap]) + member * self.block.row_stride
                        for n, total in enumerate(row):
                            (sums + n * k.lanes).store((sums + n * k.lanes).load() + total.total)


def _meeting_taps(k: Kernel, length: Index, meetings: Sequence[Range]) -> Iterator[tuple[Index, Sequence[int]]]:
    """Pixels of a line, with taps that meet them. Only those near the ends take a tap at a time."""
    start = minimum(meetings[0][0], length)
    stop = maximum(meetings[-1][1], start)
    for x in k.range(start, stop):
        yield x, range(len(meetings))
    for tap, (low, high) in enumerate(meetings):
        for part in ((low, minimum(start, high)), (maximum(stop, low), high)):
            for x in k.range(*part):
                yield x, [tap]
