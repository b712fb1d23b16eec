"""The Winograd kernel: it transforms a chunk of tiles, multiplies them, and transforms them back, all in cache.

The transforms mix all of a tile's inputs, so one that dwarfs its neighbours would leave its rounding error in outputs
whose windows do not hold it. Such a tile, and one with a result that is not finite, is computed directly instead.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

from lanewise.codegen.kernel import Kernel, Span, View, offset_of
from lanewise.codegen.memory import Pointer
from lanewise.codegen.shuffles import total_of_lanes
from lanewise.codegen.types import I8, I64
from lanewise.codegen.values import Index, Value, ceil_div, clamp, minimum, multiply_add
from lanewise.core.toom_cook import Filter
from lanewise.kernels.epilogue import Site
from lanewise.kernels.fold import Accumulator, Fold
from lanewise.kernels.linear_map import Grid, add_squares, grid_strides, map_grid
from lanewise.kernels.sweep import Range, flat_index
from lanewise.kernels.tiles import Factors, Run, outer_tile
from lanewise.kernels.transpose import Matrix, transposed_vectors
from lanewise.kernels.winograd_products import multiply_positions
from lanewise.kernels.winograd_spec import Scratch, Winograd
from lanewise.kernels.winograd_strips import Strip, Strips, StripSource

_PIXEL, _COLUMN = -2, -1
_UNEVEN_ENERGY = 2.0**16
"""A tile is uneven if the sum of its squares is this many times that of one window."""


def winograd(k: Kernel, spec: Winograd) -> None:
    task = _Task(k, spec)
    with k.unless_prepared(task.chunk_number):
        task.transform_inputs()
    for panel in k.range(*task.panels):
        task.multiply(panel)
        for strip in task.strips():
            task.transform_products(strip, panel)
            task.write(strip, panel)


class _Task:
    def __init__(self, k: Kernel, spec: Winograd) -> None:
        self.k, self.spec, self.panel_count = k, spec, math.ceil(spec.columns / spec.panel)
        self.walk = Strips(k, spec.filters, spec.sweeps, [spec.images, *spec.tiles])
        column_tasks, total = ceil_div(self.panel_count, spec.panels_per_task), self.walk.total
        if spec.groups_inside:
            chunk, self.group, column_task = k.unravel(k.task, [spec.chunks, spec.groups, column_tasks])
        else:
            self.group, chunk, column_task = k.unravel(k.task, [spec.groups, spec.chunks, column_tasks])
        self.chunk_number, units = self.group * spec.chunks + chunk, ceil_div(total, spec.unit)
        self.chunk = [minimum(units * (chunk + side) // spec.chunks * spec.unit, total) for side in (0, 1)]
        self.panels = k.block(column_task, spec.panels_per_task, self.panel_count)
        self.scratch = Scratch(*(block.of(k.real) for block in k.scratch(spec.scratch_sizes(k.target))))
        self.tile_count, self.is_uneven = self.scratch.tile_count.of(I64), self.scratch.is_uneven.of(I8)
        a = k.array(spec.a) + self.group * spec.a.strides[0]
        self.a = StripSource(spec.filters, spec.sweeps, a, spec.a.strides[1:], spec.depth, spec.transposed_step)
        self.depth_pitch, self.input_strides = spec.depth_pitch(k.lanes), spec.input_strides(k.lanes)[1:]
        self.zero = k.constant(0, k.real.vector(k.lanes))

    def strips(self) -> Iterator[Strip]:
        return self.walk.of((self.chunk[0], self.chunk[1]), self.spec.strip_tiles, self.tile_count)

    def _position_strides(self, pitch: int) -> list[int]:
        return grid_strides([shape.positions for shape in self.spec.filters], pitch)[1:]

    # The inputs

    def transform_inputs(self) -> None:
        k, spec, last = self.k, self.spec, self.spec.filters[-1]
        for strip in self.strips():
            inside = self.a.stage(k, strip, self.scratch.input_strip, self.input_strides)
            for tile in k.range(strip.tiles):
                row, left = strip.first_row + tile, tile * last.outputs * last.stride
                source = self.scratch.input_strip + left * self.input_strides[-1]
                energy = self._transform_tile(source, self.scratch.inputs + row * spec.tile_pitch(self.depth_pitch))
                least = self._least_energy(source, [*inside[:-1], (inside[-1][0] - left, inside[-1][1] - left)])
                closer = k.var(least)
                with k.when(energy > least * _UNEVEN_ENERGY):
                    origin = self.walk.moved(strip.origin, [*[0] * (len(inside) - 1), tile * last.outputs])
                    closer.value = self._least_window_energy(source, origin)
                is_even = (energy <= closer.value * _UNEVEN_ENERGY) & (energy < math.inf)
                self.is_uneven[row] = (~is_even).to(I8)

    def _channels(self) -> Iterator[Span]:
        """The last vector steps back, which is cheaper than a mask."""
        depth, lanes = self.spec.depth, self.k.lanes
        if depth < lanes:
            return iter([(0, depth)])
        return ((minimum(first, depth - lanes), None) for first in self.k.range(0, depth, lanes))

    def _transform_tile(self, source: Pointer, place: Pointer) -> Value:
        """Gives the sum of the squares of the inputs."""
        k, energy = self.k, self.k.var(self.zero)

        for channel, count in self._channels():
            map_grid(
                k,
                [each.before for each in self.spec.matrices],
                Grid(source + channel, self.input_strides),
                Grid(place + channel, self._position_strides(self.depth_pitch)),
                self.scratch.temporary,
                lanes=count,
                see_inputs=lambda loads: add_squares(energy, loads),
            )
        return total_of_lanes(energy.value)

    def _least_energy(self, source: Pointer, inside: list[Range]) -> Value:
        """A cheap bound for the windows of a tile: each holds one of a few pixels."""
        places = [
            [clamp(probe, first, stop - 1) for probe in _probes(shape)]
            for shape, (first, stop) in zip(self.spec.filters, inside, strict=True)
        ]
        least: Value = reduce(minimum, (self._energy(source, [place]) for place in itertools.product(*places)))
        return least

    def _least_window_energy(self, source: Pointer, origin: Sequence[Index]) -> Value:
        k, filters, least = self.k, self.spec.filters, self.k.var(self.k.constant(math.inf, self.k.real))
        for output in k.grid(self.walk.outputs(origin, 1)):
            starts = [index * shape.stride for index, shape in zip(output, filters, strict=True)]
            window = k.grid([(start, start + shape.kernel) for start, shape in zip(starts, filters, strict=True)])
            least.value = minimum(least.value, self._energy(source, window))
        return least.value

    def _energy(self, source: Pointer, pixels: Iterable[Sequence[Index]]) -> Value:
        energy = self.k.var(self.zero)
        for position in pixels:
            for channel, count in self._channels():
                vector = (source + offset_of(position, self.input_strides) + channel).load(count, fill=0)
                energy.value = multiply_add(vector, vector, energy.value)
        return total_of_lanes(energy.value)

    # The products

    def _panel_of(self, view: View, panel: Index) -> Pointer:
        return self.k.array(view) + offset_of((self.group, panel), view.strides)

    def multiply(self, panel: Index) -> None:
        weights, scratch = self._panel_of(self.spec.transformed, panel), self.scratch
        with self.k.apart():
            multiply_positions(self.k, self.spec, scratch.inputs, weights, scratch.products, self.tile_count[0])

    # The outputs

    def transform_products(self, strip: Strip, panel: Index) -> None:
        k, spec, strides = self.k, self.spec, self.spec.output_strides[1:]
        for tile in k.range(strip.tiles):
            row, left, check = strip.first_row + tile, tile * spec.filters[-1].outputs, Accumulator(k, Fold("sum"))
            products, place = (
                self.scratch.products + row * spec.tile_pitch(spec.panel),
                self.scratch.output_strip + left * spec.panel,
            )
            for column in k.range(0, spec.panel, k.lanes):
                map_grid(
                    k,
                    [each.after for each in spec.matrices],
                    Grid(products + column, self._position_strides(spec.panel)),
                    Grid(place + column, strides),
                    self.scratch.temporary,
                    see_output=check.add,
                )
            is_finite = abs(total_of_lanes(check.total)) < math.inf
            with k.when(~is_finite | (self.is_uneven[row] != 0)):
                origin = self.walk.moved(strip.origin, [*[0] * (len(strides) - 1), left])
                for steps in k.grid(self.walk.outputs(origin, 1)):
                    self._compute_directly(
                        strip.image, self.walk.moved(origin, steps), panel, place + offset_of(steps, strides)
                    )

    def _compute_directly(self, image: Index, output: list[Index], panel: Index, place: Pointer) -> None:
        k, spec, columns = self.k, self.spec, range(0, self.spec.panel, self.k.lanes)
        weights, totals = self._panel_of(spec.weights, panel), [k.var(self.zero) for _ in columns]
        for taps in k.grid([sweep.taps(index) for sweep, index in zip(spec.sweeps, output, strict=True)]):
            run = Run(
                0, flat_index(taps, [sweep.kernel for sweep in spec.sweeps]) * spec.depth * spec.panel, spec.depth
            )
            row = self.a.pixel_at(image, output, taps)
            factors = Factors([row], spec.a.strides[-1], weights, spec.panel, 1, run.alone, None, chains=2)
            for total, vector in zip(totals, outer_tile(k, factors, [None] * len(columns))[0], strict=True):
                total.value += vector
        for total, column in zip(totals, columns, strict=True):
            (place + column).store(total.value)

    def write(self, strip: Strip, panel: Index) -> None:
        k, spec, (*outer, (_, pixels)) = self.k, self.spec, self.walk.outputs(strip.origin, strip.tiles)
        left, right = k.block(panel, spec.panel, spec.columns)
        columns = spec.panel if spec.columns % spec.panel == 0 else right - left
        corner = Site.origin(k, spec.epilogue).at(self.group, strip.image).moved(_COLUMN, left)
        for steps in k.grid(outer):
            line = self.scratch.output_strip + offset_of([*steps, 0], spec.output_strides[1:])
            site = corner.moved(
                _PIXEL, flat_index(self.walk.moved(strip.origin, [*steps, 0]), [sweep.out for sweep in spec.sweeps])
            )
            if spec.transposes_result:
                matrix = Matrix(line, spec.panel, pixels, columns)
                for pixel, count, column, vector in transposed_vectors(k, matrix, reads_in_order=False):
                    site.moved(_PIXEL, pixel).moved(_COLUMN, column).write(vector, _PIXEL, count)
                continue
            for pixel in k.range(pixels):
                for column, count in k.chunks(0, columns, k.lanes):
                    vector = (line + pixel * spec.panel + column).load()
                    site.moved(_PIXEL, pixel * spec.sweeps[-1].dilation).moved(_COLUMN, column).write(
                        vector, _COLUMN, count
                    )


def _probes(shape: Filter) -> range:
    """The last input of the first window, then that of the first window past it, and so on."""
    step = math.ceil(shape.kernel / shape.stride) * shape.stride
    return range(shape.kernel - 1, shape.inputs, step)
