"""Describes a contraction: `result[row, column] = sum of a[row, tap, depth] * b[tap, depth, column]`.

Rows are the output pixels of a window that slides over `a`. So this is a convolution with no im2col buffer,
and a matrix product when the window has one tap.
"""

import math
from typing import Any, Literal, NamedTuple

from lanewise.codegen.kernel import View
from lanewise.core.dtypes import DType
from lanewise.kernels.compensation import Compensation
from lanewise.kernels.decoding import Decoding
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.fold import Fold
from lanewise.kernels.lookahead import Following
from lanewise.kernels.sweep import Sweep
from lanewise.targets import Target, WordProduct

Feed = Literal["packed", "in place", "copied", "transposed by tap", "transposed"]
"""How tiles get `b`: from padded panels, from where it lies, or from a block that the task packs for itself."""


class Line(NamedTuple):
    """The depth of `a` is a window along the width, with its channels. This much of each line is not padding."""

    start: int
    stop: int
    padding: View | None
    """What stands for zero, if not zero itself."""


class Staging(NamedTuple):
    """The box of `a` that a task reads is first brought into scratch memory, channels last and in the kernel's type."""

    spans: tuple[int, ...]
    """The most that a box holds along each axis."""
    whole_axes: int
    """So many trailing axes are dense, and staged whole."""
    pitch: int
    transposed_step: int | None
    """The stride of `a` from pixel to pixel, if it is transposed. None if it is only converted."""
    depth: int
    """In elements of `a`, while the pitch counts what tiles read, which may be words."""
    dtype: DType
    line: Line | None = None


class DotTile(NamedTuple):
    """Lanes lie along the depth, not the columns."""

    fold: Fold
    columns: int


class Scratch(NamedTuple):
    """The blocks of a thread's scratch memory: their sizes in bytes, or pointers to them."""

    tile: Any
    initial_sums: Any
    runs: Any
    rows: Any
    groups: Any
    partial_sums: Any
    staged_a: Any
    packed_b: Any


class Contraction(NamedTuple):
    """A task is a box of rows times a range of panels of columns."""

    batch: tuple[int, ...]
    batch_inside: bool
    """The one batch axis has groups that lie side by side in each row, so a block of rows takes them in turn."""
    images: int
    image_block: int
    is_one_image: bool
    sweeps: tuple[Sweep, ...]
    depth: int
    depth_block: int
    columns: int
    panel: int
    """Columns in one panel."""
    panels_per_task: int
    column_tasks: tuple[int, ...]
    """Into how many tasks the columns are cut: outside the rows' tasks, and inside them. One of the two is 1."""
    a: View
    """Strides: batch…, image, spatial…, depth."""
    b: View
    """Strides: batch…, panel, column, tap, depth."""
    epilogue: Epilogue
    """Axes: batch…, image, pixel, column."""
    tile_rows: int
    chains: int
    last_vectors: int | None
    """Vectors in the last panel, or None if it is whole."""
    feed: Feed
    dot: DotTile | None
    staging: Staging | None
    words: WordProduct | None
    """Tiles read both factors as words, which the depth and its strides then count."""
    compensation: Compensation | None
    decoding: Decoding | None
    joins_taps: bool
    """Taps along the last axis follow each other in memory, and make one run."""
    is_deep: bool
    """There are several blocks of depth."""
    tap_block: int | None
    """A long kernel's last axis is cut into parts, since few neighbours near its edges share all their taps."""
    depth_outside: bool
    """Each block of depth meets all the task's panels before the next begins."""
    transposes_result: bool
    writes_from_registers: bool
    """A whole tile, or a whole square of a transpose, has its own copy of the epilogue and skips a buffer."""
    prefetches: bool
    """The factor that tiles stream through is too large to be in cache: `a` for dot tiles, else a `b` in place."""
    lookahead_lines: int
    """For a packed `b` that may not be in cache."""
    following: Following | None

    @property
    def taps(self) -> int:
        return math.prod(sweep.kernel for sweep in self.sweeps)

    @property
    def is_padded(self) -> bool:
        return any(sweep.is_padded for sweep in self.sweeps)

    @property
    def has_regular_rows(self) -> bool:
        """One stride leads from each row to the next, so they need no list."""
        return self.is_one_image and len(self.sweeps) == 1 and not self.is_padded

    @property
    def has_partial_sums(self) -> bool:
        return self.is_deep or self.tap_block is not None

    @property
    def tile_pitch(self) -> int:
        return 2 * self.panel if self.dot else self.panel  # a dot tile stores past its columns

    def scratch_sizes(self, target: Target) -> Scratch:
        real = target.lane_bits // 8
        overrun = 0 if target.vector_length else target.lanes  # of a transpose
        rows = math.prod([self.image_block, *(sweep.block for sweep in self.sweeps)])
        groups = math.prod(sweep.block if sweep.is_padded else 1 for sweep in self.sweeps)
        kept_panels = self.panels_per_task if self.depth_outside else 1
        staging, packs = self.staging, self.feed not in ("packed", "in place")
        packs |= self.decoding is not None and not self.decoding.in_tiles
        return Scratch(
            tile=real * self.tile_rows * self.tile_pitch,
            initial_sums=real * self.panel * bool(self.compensation),
            runs=8 * 2 * (self.taps // (self.sweeps[-1].kernel if self.joins_taps else 1)),
            rows=0 if self.has_regular_rows else 8 * 4 * rows,
            groups=8 * (2 + (2 + 2 * len(self.sweeps)) * groups),
            partial_sums=real * rows * self.panel * kept_panels
            if self.has_partial_sums or self.transposes_result
            else 0,
            staged_a=real * (self.image_block * math.prod(staging.spans) + overrun) * staging.pitch if staging else 0,
            packed_b=real * (self.taps * self.depth_block + overrun) * self.panel if packs else 0,
        )
