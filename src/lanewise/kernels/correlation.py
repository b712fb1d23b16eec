"""Describes a weight gradient: `result[tap, row, column] = sum over pixels of a[pixel + tap, row] * b[pixel, column]`.

Rows and columns are channels. The pixels are cut into chunks, and the chunks into splits, each with results of its own.
"""

import math
from typing import Any, Literal, NamedTuple

from lanewise.codegen.kernel import Kernel, View
from lanewise.codegen.memory import Pointer
from lanewise.codegen.values import Index, ceil_div, minimum
from lanewise.kernels.boxes import Images, vectors_to_write
from lanewise.kernels.epilogue import Epilogue, Site
from lanewise.kernels.fetch_list import LIST_BYTES
from lanewise.kernels.sweep import Range, Sweep
from lanewise.kernels.transpose import Matrix

Lanes = Literal["columns", "rows", "rows and taps"]
_COLUMN, _TAP, _ROW = -3, -2, -1


class Sums(NamedTuple):
    """How the results are cut into tasks, and where they go. A task is a block of rows and columns, in one split."""

    splits: int
    groups: int
    taps: int
    rows: int
    row_block: int
    columns: int
    column_block: int
    panel: int
    """Columns in a register tile."""
    last_vectors: int
    """In the last panel."""
    tile_rows: int
    epilogue: Epilogue
    """Axes: split, group, column, tap, row. If the taps lie inside the rows, the last axis has both."""
    lanes: Lanes
    """What lies side by side in the result."""

    @property
    def size(self) -> int:
        """Of a task's sums."""
        return self.taps * self.row_block * self.column_block


class Block:
    """A task's rows and columns. In scratch memory, the sums of each panel lie together."""

    def __init__(self, k: Kernel, spec: Sums) -> None:
        self._k, self._spec = k, spec
        counts = [spec.splits, spec.groups, ceil_div(spec.rows, spec.row_block)]
        self.split, self.group, row, column = k.unravel(k.task, [*counts, ceil_div(spec.columns, spec.column_block)])
        self.rows = k.block(row, spec.row_block, spec.rows)
        self.columns = k.block(column, spec.column_block, spec.columns)
        self.height = self.rows[1] - self.rows[0]
        self.panels = ceil_div(self.columns[1] - self.columns[0], spec.panel)
        has_taps_inside = spec.lanes == "rows and taps"
        self.row_stride = spec.panel * (spec.taps if has_taps_inside else 1)
        self.tap_stride = spec.panel * (1 if has_taps_inside else self.height)

    def share(self, total: Index) -> Range:
        """This split's part of so many chunks."""
        return total * self.split // self._spec.splits, total * (self.split + 1) // self._spec.splits

    def columns_of(self, panel: Index) -> Range:
        first = self.columns[0] + panel * self._spec.panel
        return first, minimum(first + self._spec.panel, self.columns[1])

    def width_of(self, panel: Index) -> Index:
        first, stop = self.columns_of(panel)
        return stop - first

    def write(self, panel: Index, memory: Pointer) -> None:
        k, spec, (left, right) = self._k, self._spec, self.columns_of(panel)
        taps, inside = (1, spec.taps) if spec.lanes == "rows and taps" else (spec.taps, 1)
        origin = Site.origin(k, spec.epilogue).at(self.split, self.group, left).moved(_ROW, self.rows[0] * inside)
        for tap in k.range(taps):
            sums, corner = memory + tap * self.tap_stride, origin.moved(_TAP, tap)
            if spec.lanes == "columns":
                for row in k.range(self.height):
                    for column, count in k.chunks(0, right - left, k.lanes):
                        vector = (sums + row * spec.panel + column).load()
                        corner.moved(_ROW, row).moved(_COLUMN, column).write(vector, _COLUMN, count)
                continue
            matrix = Matrix(sums, spec.panel, self.height * inside, right - left)
            for row, count, column, vector in vectors_to_write(k, matrix, spec.epilogue):
                corner.moved(_ROW, row).moved(_COLUMN, column).write(vector, _ROW, count)


class SmallGroups(NamedTuple):
    """Columns run across the groups, and a row is one input channel of each."""

    inputs: int
    outputs: int
    tile_taps: int


class Scratch(NamedTuple):
    """The blocks of a thread's scratch memory: their sizes in bytes, or pointers to them."""

    fetch_list: Any
    runs: Any
    sums: Any
    a: Any
    b: Any


class Correlation(NamedTuple):
    """A chunk is a box of `b`'s pixels, as large as the blocks of the images and the sweeps."""

    sums: Sums
    images: int
    image_block: int
    sweeps: tuple[Sweep, ...]
    apart: tuple[bool, ...]
    """Along each axis, whether taps lie so far apart that each has its own box of `a`."""
    spans: tuple[int, ...]
    """The most that a box of `a` holds along each axis."""
    a: Images
    b: Images
    pitch: int
    """Of `a` in scratch memory."""
    joins_taps: bool
    """There are few rows, so a tile takes those of several taps along the width."""
    small_groups: SmallGroups | None
    prefetches: bool
    alarm: View | None
    """If there is one, the kernel runs only when an earlier step has raised it."""

    def scratch_sizes(self, lanes: int, itemsize: int) -> Scratch:
        lines = self.image_block * math.prod(sweep.block for sweep in self.sweeps[:-1])
        return Scratch(
            fetch_list=LIST_BYTES,
            runs=16 * lines,
            sums=itemsize * self.sums.size,
            a=itemsize * ((self.image_block * math.prod(self.spans) + lanes) * self.pitch + lanes),
            b=itemsize * (lines * self.sweeps[-1].block + lanes) * self.sums.panel,
        )
