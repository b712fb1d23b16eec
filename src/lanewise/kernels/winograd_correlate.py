"""Weight gradients by Winograd's filters, read backwards.

Both factors' tiles are transformed, each position sums its products over the tiles, and the sums are transformed into
taps. A value near the border then leaves its rounding error, or its NaN, in taps that never meet it. So a task raises
an alarm if its sums dwarf one of its taps, and the direct kernel does the work again.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.codegen.kernel import Kernel, View, offset_of
from lanewise.codegen.memory import CACHE_LINE, Pointer
from lanewise.codegen.shuffles import total_of_lanes
from lanewise.codegen.types import I64
from lanewise.codegen.values import Index, ceil_div, minimum
from lanewise.core.toom_cook import Filter, Matrix, transforms
from lanewise.kernels.boxes import Images
from lanewise.kernels.correlate import add_products
from lanewise.kernels.correlation import Block, Sums
from lanewise.kernels.fetch_list import LIST_BYTES, FetchList
from lanewise.kernels.linear_map import Grid, add_squares, grid_strides, map_grid, temporary_size
from lanewise.kernels.sweep import Range, Sweep
from lanewise.kernels.tiles import Factors, Run
from lanewise.kernels.winograd_strips import Strips, StripSource

_UNEVEN_ENERGY = 2.0**14
_LINE = CACHE_LINE // 4


class Scratch(NamedTuple):
    """The blocks of a thread's scratch memory: their sizes in bytes, or pointers to them."""

    temporary: Any
    tile_count: Any
    fetch_list: Any
    strip: Any
    a: Any
    b: Any
    products: Any
    sums: Any


class WinogradCorrelation(NamedTuple):
    """Rows are transformed and multiplied in bands, as columns are in panels."""

    sums: Sums
    filters: tuple[Filter, ...]
    sweeps: tuple[Sweep, ...]
    tiles: tuple[int, ...]
    """As `Strips` counts them."""
    strip_tiles: int
    chunks: int
    chunk_tiles: int
    """At most."""
    band: int
    a: Images
    b: Images
    alarm: View

    @property
    def positions(self) -> list[int]:
        return [shape.positions for shape in self.filters]

    @property
    def matrices(self) -> list[list[Matrix]]:
        """For `a`, for `b` and for the sums."""
        each = [transforms(shape) for shape in self.filters]
        return [[m.before for m in each], *([tuple(zip(*m[n], strict=True)) for m in each] for n in (2, 1))]

    def strip_strides(self, filters: Sequence[Filter], pitch: int, lanes: int) -> list[int]:
        """The first is the size of the whole. A transpose may write whole squares."""
        *outer, last = filters
        width = last._replace(outputs=self.strip_tiles * last.outputs).inputs
        transposes = any(images.transposed_step for images in (self.a, self.b))
        return grid_strides([*(shape.inputs for shape in outer), width + lanes * transposes | 1], pitch)

    def position_pitch(self, channels: Index, width: int) -> Any:
        """With a line to spare, so that a tile's positions fall in different cache sets."""
        return ceil_div(channels, width) * width * self.chunk_tiles + _LINE

    def scratch_sizes(self, lanes: int) -> Scratch:
        sums, positions = self.sums, math.prod(self.positions)
        return Scratch(
            temporary=4 * lanes * max(map(temporary_size, self.matrices)),
            tile_count=8,
            fetch_list=LIST_BYTES,
            strip=4 * self.strip_strides(self.filters, max(self.band, sums.panel), lanes)[0],
            a=4 * positions * self.position_pitch(sums.row_block, self.band),
            b=4 * positions * self.position_pitch(sums.column_block, sums.panel),
            products=4 * positions * (sums.row_block * sums.column_block + _LINE),
            sums=4 * sums.taps * sums.row_block * sums.panel,
        )


class _Factor(NamedTuple):
    """Transformed, it is [position, band or panel, tile, channel]."""

    source: StripSource
    matrices: list[Matrix]
    memory: Pointer
    width: int
    pitch: Index


def winograd_correlate(k: Kernel, spec: WinogradCorrelation) -> None:
    task = _Task(k, spec)
    first, stop = task.block.share(spec.chunks)
    for chunk in k.range(first, stop):
        for factor in task.factors:
            with k.apart():
                task.transform(factor, chunk)
        task.list_fetches(chunk + 1, stop)
        with k.apart():
            task.multiply(chunk == first)
    for panel in k.range(task.block.panels):
        task.transform_products(panel)
        task.block.write(panel, task.scratch.sums)


class _Task:
    def __init__(self, k: Kernel, spec: WinogradCorrelation) -> None:
        self.k, self.spec = k, spec
        self.scratch = scratch = Scratch(*(each.of(k.real) for each in k.scratch(spec.scratch_sizes(k.lanes))))
        self.block = block = Block(k, spec.sums)
        self.strips, self.fetches = Strips(k, spec.filters, spec.sweeps, spec.tiles), FetchList(k, scratch.fetch_list)
        self.product_pitch = block.panels * block.height * spec.sums.panel + _LINE

        def factor(images: Images, channels: Range, *window: Any) -> StripSource:
            group_stride, *strides = images.view.strides
            start = k.array(images.view) + offset_of([block.group, channels[0]], [group_stride, strides[-1]])
            return StripSource(*window, start, strides, channels[1] - channels[0], images.transposed_step)  # type: ignore[call-arg]

        points = [Filter(shape.outputs, 1) for shape in spec.filters]
        outputs = [sweep._replace(size=sweep.out, stride=1, before=0) for sweep in spec.sweeps]
        sources = factor(spec.a, block.rows, spec.filters, spec.sweeps), factor(spec.b, block.columns, points, outputs)
        self.factors = [
            _Factor(source, matrices, memory, width, spec.position_pitch(source.channels, width))
            for source, matrices, memory, width in zip(
                sources, spec.matrices, (scratch.a, scratch.b), (spec.band, spec.sums.panel), strict=False
            )
        ]

    def _tiles_of(self, chunk: Index) -> Range:
        return self.strips.total * chunk // self.spec.chunks, self.strips.total * (chunk + 1) // self.spec.chunks

    def transform(self, factor: _Factor, chunk: Index) -> None:
        k, spec, source, last = self.k, self.spec, factor.source, factor.source.filters[-1]
        strides = spec.strip_strides(source.filters, factor.width, k.lanes)[1:]
        for strip in self.strips.of(self._tiles_of(chunk), spec.strip_tiles, self.scratch.tile_count.of(I64)):
            for first in k.range(0, source.channels, factor.width):
                count = minimum(source.channels - first, factor.width)
                part = source._replace(start=source.start + first * source.strides[-1], channels=count)
                part.stage(k, strip, self.scratch.strip, strides)
                for tile, channel in k.grid([(0, strip.tiles), (0, count, k.lanes)]):
                    window = self.scratch.strip + tile * last.outputs * last.stride * factor.width + channel
                    place = factor.memory + first * spec.chunk_tiles + (strip.first_row + tile) * factor.width + channel
                    positions = Grid(place, grid_strides(spec.positions, factor.pitch)[1:])
                    map_grid(k, factor.matrices, Grid(window, strides), positions, self.scratch.temporary)

    def list_fetches(self, chunk: Index, stop: Index) -> None:
        k, spec = self.k, self.spec
        self.fetches.clear()
        with k.when(chunk < stop):
            for strip in self.strips.of(self._tiles_of(chunk), spec.tiles[-1]):
                for factor in self.factors:
                    *outer, along = factor.source.inside(strip)
                    for position in k.grid(outer):
                        self.fetches.add(factor.source.line(strip, position, along))
            tiles = self.block.panels * ceil_div(self.block.height, spec.sums.tile_rows)
            self.fetches.spread_over(math.prod(spec.positions) * tiles)

    def multiply(self, is_first: Any) -> None:
        k, spec, block, (a, b) = self.k, self.spec, self.block, self.factors
        run, panel_width = Run(0, 0, self.scratch.tile_count.of(I64)[0]), spec.sums.panel
        for position, panel, row in k.grid(
            [(0, math.prod(spec.positions)), (0, block.panels), (0, block.height, a.width)]
        ):
            rows = a.memory + position * a.pitch + row * spec.chunk_tiles
            columns = b.memory + position * b.pitch + panel * panel_width * spec.chunk_tiles
            factors = Factors([rows], a.width, columns, panel_width, 1, run.alone, None)
            sums = self.scratch.products + position * self.product_pitch + (panel * block.height + row) * panel_width
            height = minimum(block.height - row, a.width)
            add_products(
                k, spec.sums, factors, (height, block.width_of(panel)), sums, panel_width, self.fetches, is_first
            )

    def transform_products(self, panel: Index) -> None:
        k, spec, block = self.k, self.spec, self.block
        zero, kernel = k.constant(0, k.real.vector(k.lanes)), [shape.kernel for shape in spec.filters]
        energy, least = k.var(zero), k.var(k.constant(math.inf, k.real))
        for row in k.range(block.height):
            products = self.scratch.products + (panel * block.height + row) * spec.sums.panel
            width = block.width_of(panel)
            with k.when(width % k.lanes != 0):  # stale lanes must not raise the alarm
                for position in k.range(math.prod(spec.positions)):
                    tail = products + position * self.product_pitch + width // k.lanes * k.lanes
                    tail.store(tail.load(width % k.lanes, fill=0))
            for column in k.range(0, width, k.lanes):
                map_grid(
                    k,
                    spec.matrices[2],
                    Grid(products + column, grid_strides(spec.positions, self.product_pitch)[1:]),
                    Grid(
                        self.scratch.sums + row * block.row_stride + column, grid_strides(kernel, block.tap_stride)[1:]
                    ),
                    self.scratch.temporary,
                    see_inputs=lambda loads: add_squares(energy, loads),
                )
        for tap in k.range(spec.sums.taps):
            own = k.var(zero)
            for row in k.range(block.height):
                sums = self.scratch.sums + tap * block.tap_stride + row * block.row_stride
                for column in k.range(0, block.width_of(panel), k.lanes):
                    add_squares(own, [(sums + column).load])
            least.value = minimum(least.value, total_of_lanes(own.value))
        total = total_of_lanes(energy.value)
        with k.when(~((total <= least.value * _UNEVEN_ENERGY) & (total < math.inf))):
            k.array(spec.alarm)[0] = 1
