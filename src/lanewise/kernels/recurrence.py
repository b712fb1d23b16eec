"""Describes a recurrence: steps that each multiply the state by packed weights, and run a cell's formula."""

from typing import Any, NamedTuple

from lanewise.codegen.kernel import View
from lanewise.codegen.values import ceil_div
from lanewise.kernels.cells import Stage
from lanewise.targets import Target, WordProduct

PLANES = ("h", "c", "odd h", "inner")
"""Of a direction's memory. Steps write h to two planes in turn, since other threads may still read the last."""

Places = tuple[tuple[str, int], ...]
"""Where each named part of a row starts."""


class Tile(NamedTuple):
    """A block of units has one panel of weights for each group of so many gates."""

    rows: int
    gates: int
    vectors: int
    """Of units."""
    chains: int
    """For a batch of one."""

    @property
    def width(self) -> int:
        return self.gates * self.vectors


class Product(NamedTuple):
    stage: Stage
    tile: Tile
    units: int
    depth: int
    """In elements, though tiles may read words."""
    words: WordProduct | None
    flip_offset: int
    """What tiles find added to each quantised element of the state."""
    is_deep: bool
    prefetches: bool

    @property
    def group(self) -> int:
        return self.words.group if self.words else 1

    @property
    def block_vectors(self) -> int:
        return self.stage.gates * self.tile.vectors


class Matrix(NamedTuple):
    """The weights of one product."""

    panels: View
    """Dense: block, group of gates, depth, gate, unit."""
    scales: View | None
    """Dense: gate, unit."""
    column_sums: View | None
    """Dense: block, gate, unit."""


class Parameters(NamedTuple):
    """A whole vector can be read at any unit of each."""

    matrices: tuple[Matrix, ...]
    bias: View | None
    peepholes: View | None


class Direction(NamedTuple):
    """Sequences have strides along rows and steps, which count in the order that the direction takes them."""

    parameters: Parameters
    memory: View
    """Strides: plane, row."""
    inputs: View
    """The products of x, or going back, the gradients of all products. Rows have room for a whole last vector."""
    y: View
    """Or going back, its gradient."""
    tape: View | None
    attention: View | None
    first_time: int
    time_step: int


class Recurrence(NamedTuple):
    """A task is a slice of the units, for a block of rows in one direction. Slices need a round for each product."""

    products: tuple[Product, ...]
    directions: tuple[Direction, Direction]
    direction_count: int
    lengths: View | None
    tape_places: Places
    gradient_places: Places
    steps: int
    batch: int
    row_blocks: int
    slices: int
    rounds: int
    moments: int
    """One for each product of each step, shared equally between the rounds."""
    pitch: int
    """Of the staged rows, in lanes."""

    def scratch_sizes(self, target: Target) -> list[Any]:
        """Of a tile's sums, the staged rows, and their scales."""
        lane, rows = target.lane_bits // 8, ceil_div(self.batch, self.row_blocks)
        sums = max(product.tile.rows * product.block_vectors for product in self.products) * target.lanes
        return [lane * sums, lane * rows * self.pitch, lane * rows]
