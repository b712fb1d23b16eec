"""Chooses how a contraction is tiled and cut into tasks.

The tiling fixes the order of every sum, so it depends on the problem and the target alone. Only the cut into
tasks looks at the number of threads.
"""

import math
from typing import NamedTuple

from lanewise.codegen.memory import CACHE_LINE
from lanewise.core.tensor import Tensor
from lanewise.kernels.contraction import DotTile, Feed
from lanewise.kernels.decoding import NIBBLES_IN_WORD, nibbles_per_shift
from lanewise.kernels.fold import LONGEST_FLOAT32_SUM, Fold
from lanewise.primitives.planner import box_blocks, count_blocks, even_block
from lanewise.targets import Target

LONGEST_OUTER_KERNEL = 16384  # taps, which an outer tile cannot cut into blocks
MOST_ROWS_THAT_WAIT = 600  # with more, the first reading of the weights is a small part of the time
_CACHE_BYTES = 384 * 1024  # what one factor may hold of a core's own cache
_PACKING_CYCLES = {
    "packed": 0,
    "in place": 0,
    "copied": 2,
    "transposed by tap": 4,
    "transposed": 4,
}  # a vector
_FAR_BYTES = 2**23  # more than this is unlikely to be in any cache
_BUSY_SUMS = 8  # independent sums that keep the multiply-add units busy
_MAX_TASK_ROWS = 1024
_TASK_CYCLES = 4000  # enough to outweigh the cost of starting one


class Product(NamedTuple):
    """The sizes and layouts that a blocking depends on."""

    batch: int
    row_shape: tuple[int, ...]
    """Images, then output pixels along each axis."""
    taps: int
    """That one row meets."""
    phases: int
    """Rows fall into so many classes, each with its own part of `b`."""
    depth: int
    columns: int
    run: int
    """Terms that lie side by side in `a`. 0 if its depth is strided."""
    a_row_bytes: int
    is_padded: bool
    tap_groups: int
    """About how many different sets of taps the pixels have."""
    edge_taps: int
    """Along the last axis, if a good share of its windows hold padding. Else 0."""
    b_is_constant: bool
    """Or else it is packed whole on each call, as a transposed convolution's is."""
    b_strides: tuple[int, ...]
    """Column, tap, depth."""
    has_words: bool
    stages_a: bool
    itemsize: int
    """Of the type that the kernel computes in."""
    b_stays: bool
    """Tiles read `b` in its own type."""
    transposes_result: bool
    group_size: int = 0
    """Of a `b` that is quantised, and decoded as it is read."""
    groups_share_lines: bool = False

    @property
    def interleaves_groups(self) -> bool:
        """One group at a time would fetch each cache line again for the next."""
        return self.groups_share_lines and self.batch * self.b_bytes <= _CACHE_BYTES

    @property
    def rows(self) -> int:
        return math.prod(self.row_shape)

    @property
    def terms(self) -> int:
        return self.taps * self.depth

    @property
    def b_bytes(self) -> int:
        return self.itemsize * self.terms * self.columns * self.phases

    @property
    def is_b_large(self) -> bool:
        """It does not stay in a core's own cache."""
        return self.b_bytes > 4 * _CACHE_BYTES / 3

    @property
    def b_is_depth_major(self) -> bool:
        """Each column of `b` is contiguous, tap after tap."""
        _, tap, depth = self.b_strides
        return (depth == 1 or self.depth == 1) and (tap == self.depth or self.taps == 1)


def groups_share_lines(a: Tensor) -> bool:
    """Of [group, image, spatial…, channel]."""
    return a.shape[0] > 1 and 0 < a.strides[0] < a.strides[-2] and a.strides[0] * a.dtype.itemsize < CACHE_LINE


class Tiling(NamedTuple):
    rows: int
    panel: int
    dot: DotTile | None
    feed: Feed
    depth_block: int
    depth_outside: bool
    prefetches: bool
    cycles: float
    reason: str
    chains: int = 1
    tap_block: int | None = None
    decodes_in_tiles: bool = False


class Partition(NamedTuple):
    row_blocks: list[int]
    panels_per_task: int
    columns_outside: bool


def choose_tiling(product: Product, target: Target) -> Tiling:
    if product.has_words:
        return _outer_tiling(product, target)
    outer, dot = _outer_tiling(product, target), _dot_tiling(product, target)
    if product.group_size:
        outer = _decoding(outer, product, target)
    return dot if dot.cycles < outer.cycles or product.taps > LONGEST_OUTER_KERNEL else outer


def outer_tile_shape(columns: int, target: Target, is_plain: bool = False) -> tuple[int, int]:
    """Rows and vectors. A plain tile needs no register to spare."""
    vectors, widest = math.ceil(columns / target.lanes), target.tile_vectors
    is_roomy = target.registers > 16 or (is_plain and vectors == widest + 1)
    if is_roomy and vectors % widest and vectors % (widest + 1) == 0:  # equal panels share out evenly
        widest += 1
    width = math.ceil(vectors / math.ceil(vectors / widest))
    fitting = (target.registers - width - target.product_temporaries) // width
    return min(fitting, target.address_registers - 2, 10 if width == 1 else 8), width


def _choose_feed(product: Product, target: Target) -> Feed:
    column_stride, tap_stride, depth_stride = product.b_strides
    if product.b_is_constant or product.has_words:
        return "packed"
    if column_stride == 1 or product.columns == 1:
        # Far-apart rows crowd into few cache sets, which matters once a block is read many times.
        is_crowded = abs(depth_stride) > 128 and product.terms > (64 if depth_stride % 256 == 0 else 512)
        has_dear_tail = product.columns % target.lanes and not target.cheap_masks
        most_rows = 1.5 * target.tile_vectors * target.lanes if is_crowded else 256
        return (
            "copied"
            if has_dear_tail or not product.b_stays or (product.rows > most_rows and abs(depth_stride) > 128)
            else "in place"
        )
    if tap_stride == 1 and product.taps > 1 and (depth_stride == product.taps or product.depth == 1):
        return "transposed"
    return "transposed by tap" if depth_stride == 1 else "copied"


def _outer_tiling(product: Product, target: Target) -> Tiling:
    feed = _choose_feed(product, target)
    rows, width = outer_tile_shape(
        product.columns, target, feed == "packed" and not (product.has_words or product.group_size)
    )
    vectors = math.ceil(product.columns / target.lanes)
    panels = math.ceil(vectors / width)

    # A large row-major `b` that few rows use is best read in order, a few of its rows at a time.
    is_wide = product.b_strides[0] == 1 and feed != "packed" and product.b_bytes > _FAR_BYTES / 2
    depth_outside = is_wide and product.rows <= 64 and product.terms > 512
    block_terms = (16 if product.rows <= rows else 64) if depth_outside else LONGEST_FLOAT32_SUM
    block_terms = max(block_terms, math.isqrt(product.terms) // 4)  # or adding up the blocks would lose accuracy
    tap_block = None
    if product.edge_taps >= 16 and product.rows < rows * product.row_shape[-1]:
        tap_block = max(4, min(16, 384 // max(product.depth, 1)))
        block_terms *= product.edge_taps // tap_block
    blocks = min(product.depth, math.ceil(product.terms / block_terms))
    depth_block = math.ceil(product.depth / blocks) if blocks else 1
    if depth_block > target.lanes and blocks > 1:
        depth_block = math.ceil(depth_block / target.lanes) * target.lanes

    alike = math.ceil(product.rows / product.tap_groups)  # only rows that share their taps share a tile
    chains = max(1, min(4, _BUSY_SUMS // (alike * width), (target.registers - 2) // (alike + 1) // width))
    is_streamed = feed == "in place" and product.taps == 1
    step_cycles = max(product.rows * vectors / 2, 4 * panels * math.ceil(product.rows / rows) / chains)
    cycles = product.terms * (step_cycles + _PACKING_CYCLES[feed] * vectors) + product.rows * (2 * vectors + 4 * panels)
    return Tiling(
        rows=rows if chains == 1 else min(product.rows, max(alike, rows // chains)),
        chains=chains,
        tap_block=tap_block,
        panel=width * target.lanes,
        dot=None,
        feed=feed,
        depth_block=depth_block,
        depth_outside=depth_outside,
        prefetches=is_streamed and product.rows > 2 * rows and product.is_b_large,
        cycles=product.batch * cycles,
        reason=f"{product.columns} columns fill {product.columns / vectors / target.lanes:.0%} of the lanes",
    )


def _decoding(tiling: Tiling, product: Product, target: Target) -> Tiling:
    width, kinds = tiling.panel // target.lanes, nibbles_per_shift(target.registers)
    sums = max(1, (target.registers - 3 - 2 * kinds * (not target.vector_length)) // width - 1 - kinds)
    in_tiles = product.rows <= sums and tiling.feed in ("packed", "in place")
    depth_block = math.ceil(tiling.depth_block / NIBBLES_IN_WORD) * NIBBLES_IN_WORD
    cycles = tiling.cycles + product.batch * product.terms * math.ceil(product.columns / target.lanes)
    tiling = tiling._replace(depth_block=depth_block, prefetches=False, cycles=cycles)
    if in_tiles:
        return tiling._replace(rows=product.rows, chains=min(2, sums // product.rows), decodes_in_tiles=True)
    if product.rows <= 4 * tiling.rows:  # the decoded block then stays in the nearest cache
        return tiling._replace(depth_block=min(depth_block, max(64, math.isqrt(product.terms) // 32 * 8)))
    return tiling


def _dot_tiling(product: Product, target: Target) -> Tiling:
    is_wide = product.terms > LONGEST_FLOAT32_SUM * target.lanes
    registers = target.registers // (2 if is_wide else 1)
    widest = 4 if registers > 16 else 2 if registers > (7 if product.group_size else 4) else 1
    width = math.ceil(product.columns / math.ceil(product.columns / widest))
    rows = max(1, min(4, (registers - 2) // width - (4 if product.group_size else 1)))
    run_loads = math.ceil(product.run / target.lanes) / product.run if product.run else 8
    load_cycles = max(0.5 + 0.6 / width, 4 / min(rows, product.rows) / width)
    cycles = product.rows * product.columns * (product.terms * run_loads * load_cycles + 3 + 6 / width)
    if product.group_size:
        vectors = math.ceil(product.terms / product.group_size) * math.ceil(product.group_size / target.lanes)
        cycles += math.ceil(product.rows / rows) * product.columns * vectors
    if not (product.b_is_constant or product.b_is_depth_major):
        cycles += 2 * _PACKING_CYCLES["transposed"] * product.terms * math.ceil(product.columns / target.lanes)
    return Tiling(
        rows=rows,
        panel=target.lanes,
        dot=DotTile(Fold("dot", is_wide), width),
        feed="in place",
        depth_block=max(product.depth, 1),
        depth_outside=False,
        prefetches=product.rows * product.a_row_bytes > _FAR_BYTES,
        cycles=product.batch * cycles,
        reason="there are few columns" if product.columns < target.lanes else "few rows would not repay packing",
    )


def choose_partition(product: Product, tiling: Tiling, threads: int, lanes: int, is_layer: bool) -> Partition:
    """Tall tasks read `b` less often, and small ones even out between threads.

    A layer of a graph is cut by rows unless its weights are far the larger, so that a thread reads what it wrote.
    """
    panels = math.ceil(product.columns / tiling.panel)
    a_bytes, b_bytes = product.rows * product.a_row_bytes, product.b_bytes
    # What a task pays for each panel whatever its height, as the time of so many rows.
    overhead = 0.5 + 2 * _PACKING_CYCLES[tiling.feed] + 3 * (b_bytes > _CACHE_BYTES)
    overhead += 6 * (product.is_padded and len(product.row_shape) > 2)
    overhead *= product.phases
    tallest = min(max(_CACHE_BYTES / max(product.a_row_bytes, 1), 32 * overhead), _MAX_TASK_ROWS)
    if product.stages_a:
        tallest = min(tallest, max(_CACHE_BYTES / product.a_row_bytes, min(64, 3 * _CACHE_BYTES / product.a_row_bytes)))
    if b_bytes <= _CACHE_BYTES:  # nothing is gained by height, and short tasks write nearly in order
        tallest = min(tallest, max(96 * overhead, 4 * _TASK_CYCLES * product.batch * product.rows / tiling.cycles))

    if product.interleaves_groups:
        tallest = min(tallest, max(_CACHE_BYTES / 2 / product.batch / max(product.a_row_bytes, 1), 8 * overhead))

    unevenness = 0.5 if panels > 1 and 0 < product.columns % tiling.panel <= tiling.panel / 2 else 0.125

    def duration(blocks: list[int]) -> float:
        row_tasks = count_blocks(product.row_shape, blocks)
        rounds = math.ceil(product.batch * row_tasks * panels / threads)
        straggler = 0 if threads == 1 else math.prod(blocks) * unevenness
        return rounds * (product.rows / row_tasks + overhead) + straggler

    heights = [min(tallest, product.rows) / parts for parts in (1, 1.3, 1.6, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)]
    multiple = lanes if product.transposes_result else tiling.rows
    candidates = [box_blocks(product.row_shape, rows, multiple if rows > 8 * multiple else 1) for rows in heights]
    passed = a_bytes + product.itemsize * product.rows * product.columns
    if is_layer and b_bytes < 4 * passed:
        counts = [count_blocks(product.row_shape, blocks) for blocks in candidates]
        even = [each for each, n in zip(candidates, counts, strict=True) if n % threads == 0 or n > 3 * threads]
        candidates = even or candidates
    row_blocks = min(candidates, key=duration)

    wanted_tasks = 1 if threads == 1 else max(threads, min(24 * threads, tiling.cycles / _TASK_CYCLES))
    row_tasks = product.batch * count_blocks(product.row_shape, row_blocks)
    panels_per_task = even_block(panels, panels * row_tasks / wanted_tasks)
    if tiling.depth_outside:
        kept_panels = _CACHE_BYTES / (product.itemsize * tiling.panel * math.prod(row_blocks))
        panels_per_task = math.ceil(panels / (threads * math.ceil(panels / threads / kept_panels)))
    return Partition(
        row_blocks,
        panels_per_task,
        b_bytes > (4 * passed if is_layer else a_bytes) and a_bytes < 2 * _CACHE_BYTES and not product.stages_a,
    )
