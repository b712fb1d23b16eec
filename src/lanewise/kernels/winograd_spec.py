"""Describes a convolution by Winograd's minimal filters.

A tile is a small box of outputs. Its inputs are transformed into one row of channels for each position, each
position is a matrix product of its own, and the products are transformed back.
"""

import math
from typing import Any, NamedTuple

from lanewise.codegen.kernel import View
from lanewise.codegen.memory import CACHE_LINE
from lanewise.core.toom_cook import Filter, Transforms, transforms
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.linear_map import grid_strides, temporary_size
from lanewise.kernels.sweep import Sweep
from lanewise.targets import Target

_LINE = CACHE_LINE // 4


class Scratch(NamedTuple):
    """The blocks of a thread's scratch memory: their sizes in bytes, or pointers to them."""

    temporary: Any
    tile_count: Any
    is_uneven: Any
    input_strip: Any
    output_strip: Any
    inputs: Any
    products: Any


class Winograd(NamedTuple):
    """A strip is a few neighbouring tiles along the width. A task is a chunk of strips times a range of panels."""

    filters: tuple[Filter, ...]
    sweeps: tuple[Sweep, ...]
    groups: int
    groups_inside: bool
    """They lie side by side in each pixel, and all their weights stay in cache, so a chunk takes them in turn."""
    images: int
    tiles: tuple[int, ...]
    """Along each axis. Along the last, those of one phase of the dilation."""
    strip_tiles: int
    longest_strip: int
    chunks: int
    chunk_tiles: int
    """At most."""
    unit: int
    """Chunks start at multiples of so many tiles."""
    depth: int
    depth_block: int
    columns: int
    panel: int
    panels_per_task: int
    a: View
    """Strides: group, image, spatial…, depth."""
    transposed_step: int | None
    """The stride of `a` from one pixel of a strip to the next, if it is transposed."""
    weights: View
    """In panels, for tiles that are computed directly. Strides: group, panel."""
    transformed: View
    """Likewise, with positions in place of taps."""
    epilogue: Epilogue
    """Axes: group, image, pixel, column."""
    transposes_result: bool
    tile_rows: int
    lookahead_lines: int
    """Of the next position's weights, at each step of depth."""

    @property
    def matrices(self) -> list[Transforms]:
        return [transforms(shape) for shape in self.filters]

    @property
    def positions(self) -> int:
        return math.prod(shape.positions for shape in self.filters)

    def depth_pitch(self, lanes: int) -> int:
        return math.ceil(self.depth / lanes) * lanes

    def tile_pitch(self, position_pitch: int) -> int:
        """An odd number of cache lines, so that the rows of a product fall in different sets."""
        return (math.ceil(self.positions * position_pitch / _LINE) | 1) * _LINE

    def input_strides(self, lanes: int) -> list[int]:
        """Of a strip, along each spatial axis. A transpose may write whole squares."""
        *outer, last = self.filters
        width = last._replace(outputs=self.longest_strip * last.outputs).inputs + lanes * bool(self.transposed_step)
        pitch = self.depth_pitch(lanes)
        return grid_strides([*(shape.inputs for shape in outer), width], pitch + _LINE * (pitch % (8 * _LINE) == 0))

    @property
    def output_strides(self) -> list[int]:
        *outer, last = (shape.outputs for shape in self.filters)
        return grid_strides([*outer, self.longest_strip * last], self.panel)

    def scratch_sizes(self, target: Target) -> Scratch:
        tiles, lanes, matrices = self.chunk_tiles, target.lanes, self.matrices
        grids = [each.before for each in matrices], [each.after for each in matrices]
        return Scratch(
            temporary=4 * lanes * max(map(temporary_size, grids)),
            tile_count=8,
            is_uneven=tiles,
            input_strip=4 * self.input_strides(lanes)[0],
            output_strip=4 * self.output_strides[0],
            inputs=4 * tiles * self.tile_pitch(self.depth_pitch(lanes)),
            products=4 * tiles * self.tile_pitch(self.panel),
        )
