"""Chooses how a contraction is tiled and cut into tasks.

The tiling fixes the order of every sum, so it depends on the problem and the target alone. Only the cut into
tasks looks at the number of threads.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from lanewise.kernels.contract import Feed
from lanewise.primitives._tune import TUNE
from lanewise.primitives.planner import box_blocks, even_block
from lanewise.targets import Target

LONGEST_FLOAT32_SUM = 16384
"""Terms that one float32 accumulator may take before rounding threatens the error bound."""

_BLOCK_TERMS = int(TUNE("kb", 1280))
_CACHE_BYTES = 384 * 1024  # what one factor may hold of a core's own cache
_TRANSPOSE_CYCLES = 3.5  # for one vector


class Product(NamedTuple):
    """The sizes and layouts that a blocking depends on."""

    batch: int
    row_shape: tuple[int, ...]
    """Images, then output pixels along each axis."""
    taps: int
    depth: int
    columns: int
    run: int
    """Terms that lie side by side in `a`. 0 if its depth is strided."""
    a_row_bytes: int
    is_padded: bool
    b_is_constant: bool
    b_strides: tuple[int, ...]
    """Column, tap, depth."""
    transposes_result: bool

    @property
    def rows(self) -> int:
        return math.prod(self.row_shape)

    @property
    def terms(self) -> int:
        return self.taps * self.depth

    @property
    def b_is_depth_major(self) -> bool:
        """Each column of `b` is contiguous, tap after tap."""
        _, tap, depth = self.b_strides
        return (depth == 1 or self.depth == 1) and (tap == self.depth or self.taps == 1)


class Tiling(NamedTuple):
    rows: int
    panel: int
    dot_width: int
    """Columns in a tile whose lanes lie along the depth. 0 if they lie along the columns."""
    feed: Feed
    depth_block: int
    depth_outside: bool
    cycles: float
    reason: str


class Partition(NamedTuple):
    row_blocks: list[int]
    panels_per_task: int
    columns_outside: bool


def choose_tiling(product: Product, target: Target) -> Tiling:
    outer, dot = _outer_tiling(product, target), _dot_tiling(product, target)
    return dot if dot.cycles < outer.cycles or product.taps > LONGEST_FLOAT32_SUM else outer


def _outer_tiling(product: Product, target: Target) -> Tiling:
    vectors = math.ceil(product.columns / target.lanes)
    panels = math.ceil(vectors / target.tile_vectors)
    width = math.ceil(vectors / panels)
    fitting = (target.registers - width - target.product_temporaries) // width
    rows = min(fitting, target.address_registers - (2 if width == 1 else 4), 10 if width == 1 else 8)

    column_stride, tap_stride, depth_stride = product.b_strides
    feed: Feed
    if product.b_is_constant:
        feed = "packed"
    elif column_stride == 1 or product.columns == 1:
        is_read_often = product.rows > TUNE("ip", 2) * rows and product.terms * abs(depth_stride) > 8192
        has_dear_tail = product.columns % target.lanes and not target.cheap_masks
        feed = "copied" if is_read_often or has_dear_tail else "in place"
    elif (
        product.taps > 1
        and (tap_stride, depth_stride) == (1, product.taps)
        or (product.depth == 1 == tap_stride)
    ):
        feed = "transposed"
    else:
        feed = "transposed by tap" if depth_stride == 1 else "copied"

    # A wide `b` that is read once or twice is best read along its rows, a few at a time.
    depth_outside = column_stride == 1 and feed != "packed" and panels > 4 and product.rows <= 64
    depth_outside &= product.terms * product.columns * 4 > _CACHE_BYTES
    block_terms = (
        (TUNE("do1", 16) if feed == "in place" else TUNE("do2", 128)) if depth_outside else _BLOCK_TERMS
    )
    blocks = min(product.depth, math.ceil(product.terms / block_terms))
    depth_block = math.ceil(product.depth / blocks) if blocks else 1
    if depth_block > target.lanes and blocks > 1:
        depth_block = math.ceil(depth_block / target.lanes) * target.lanes

    tile_cycles = max(product.rows * vectors / 2, 4 * panels * math.ceil(product.rows / rows))
    packing = {"packed": 0, "in place": 0, "copied": 1}.get(feed, _TRANSPOSE_CYCLES) * vectors
    cycles = product.terms * (tile_cycles + packing) + product.rows * (2 * vectors + 4 * panels)
    reason = f"{product.columns} columns fill {product.columns / vectors / target.lanes:.0%} of the lanes"
    return Tiling(
        rows, width * target.lanes, 0, feed, depth_block, depth_outside, product.batch * cycles, reason
    )


def _dot_tiling(product: Product, target: Target) -> Tiling:
    registers = target.registers // (2 if product.terms > LONGEST_FLOAT32_SUM else 1)
    width = even_block(product.columns, 4 if registers > 16 else 2 if registers > 4 else 1)
    width = min(width, target.lanes, 4 if registers > 16 else 2 if registers > 4 else 1)
    rows = max(1, min(4, (registers - width - 1 - target.product_temporaries) // width))
    loads = (
        product.terms / product.run * math.ceil(product.run / target.lanes)
        if product.run
        else 8 * product.terms
    )
    accumulators = min(rows, product.rows) * width
    cycles = (
        product.rows * product.columns * (loads * max(0.5 + 0.6 / width, 4 / accumulators) + 3 + 6 / width)
    )
    if not (product.b_is_constant or product.b_is_depth_major):
        cycles += 2 * _TRANSPOSE_CYCLES * product.terms * math.ceil(product.columns / target.lanes)
    reason = "there are few columns" if product.columns < target.lanes else "few rows would not repay packing"
    depth = max(product.depth, 1)
    return Tiling(rows, target.lanes, width, "in place", depth, False, product.batch * cycles, reason)


def choose_partition(product: Product, tiling: Tiling, target: Target, threads: int) -> Partition:
    panels = math.ceil(product.columns / tiling.panel)
    a_bytes, b_bytes = product.rows * product.a_row_bytes, 4 * product.terms * product.columns
    packs = tiling.feed not in ("packed", "in place")
    # Many small tasks even out between threads; each should still outweigh the cost of starting it.
    wanted_tasks = 1 if threads == 1 else max(threads, min(TUNE("tpt", 24) * threads, tiling.cycles / 5000))
    wanted_tasks /= product.batch

    cached_rows = min(max(_CACHE_BYTES / max(product.a_row_bytes, 1), 96), 1024)
    least_rows = 4 * tiling.rows
    if product.is_padded and len(product.row_shape) > 2:  # border pixels of several lines make a tile
        least_rows = max(least_rows, min(TUNE("ml", 4) * product.row_shape[-1], cached_rows))
    if packs:
        rows = max(cached_rows, 384)
        if panels * product.rows / rows < 2 * threads / product.batch:
            rows = product.rows / math.ceil(threads / math.gcd(threads, panels * product.batch))
    elif b_bytes <= _CACHE_BYTES:
        rows = max(least_rows, min(cached_rows, TUNE("sr", 192), product.rows / wanted_tasks))
    else:
        rows = max(least_rows, min(cached_rows, product.rows * panels / wanted_tasks))
    multiple = target.lanes if product.transposes_result else tiling.rows
    row_blocks = box_blocks(product.row_shape, min(rows, 1024), multiple)

    row_tasks = product.rows / math.prod(row_blocks)
    panels_per_task = even_block(panels, panels * row_tasks / wanted_tasks)
    if tiling.depth_outside:
        kept_panels = _CACHE_BYTES / (4 * tiling.panel * math.prod(row_blocks))
        panels_per_task = math.ceil(panels / (threads * math.ceil(panels / threads / kept_panels)))
    return Partition(
        row_blocks, panels_per_task, columns_outside=b_bytes > a_bytes and a_bytes < 2 * _CACHE_BYTES
    )
