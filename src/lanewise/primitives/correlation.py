"""Plans sums over all pixels: the gradients of a convolution's weights, and of a matrix product's.

Chunks and splits fix the order of every sum, so they follow from the problem and the target alone. Only the blocks of
channels look at the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lanewise.codegen.kernel import Runtime
from lanewise.core.layout import dense_strides
from lanewise.core.tensor import Tensor
from lanewise.core.window import Axis
from lanewise.kernels.correlate import correlate
from lanewise.kernels.correlation import Correlation, Lanes, SmallGroups, Sums
from lanewise.primitives.boxes import images_of
from lanewise.primitives.folding import Measure, plan_reduction
from lanewise.primitives.planner import Destination, Planner, box_blocks, count_blocks, even_block, sweep_of
from lanewise.primitives.product_blocking import outer_tile_shape
from lanewise.targets import Target

_CHUNK_PIXELS = 192
_MOST_CHUNKS = 256  # in one split, for the error bound
_SPLIT_PIXELS = 2048  # enough to outweigh writing a split's sums
_WANTED_TASKS = 32
_BLOCK_ELEMENTS = 2**17  # of a task's sums, which should stay in the core's own cache
_JOINED_ROWS = 8


class Factors(NamedTuple):
    """`a` and `b` are [group, image, spatial…, channel], and the destination is [group, column, tap, row]."""

    a: Tensor
    axes: tuple[Axis, ...]
    b: Tensor
    destination: Destination

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.axes)

    @property
    def sizes(self) -> tuple[int, ...]:
        """Of what is summed over."""
        return self.b.shape[1:-1]

    def swapped(self) -> Factors:
        """With strides of 1, each factor is a window over the other."""
        axes = tuple(
            axis._replace(size=axis.out, out=axis.size, before=axis.extent - 1 - axis.before) for axis in self.axes
        )
        destination = self.destination.view(lambda t: t.transpose(0, 3, 2, 1).narrow(2, self.taps - 1, self.taps, -1))
        return Factors(self.b, axes, self.a, destination)


def plan_correlation(planner: Planner, factors: Factors, name: str) -> None:
    lanes, (groups, columns, _, rows) = planner.target.lanes, factors.destination.tensor.shape
    if groups > 1 and rows <= columns < lanes and lanes % columns == 0 and (joined := _across_groups(factors)):
        return _plan_direct(planner, joined, SmallGroups(rows, columns, 1), name)
    if all(axis.stride == 1 for axis in factors.axes):
        factors = min(factors, factors.swapped(), key=lambda each: _cycles(each, lanes))
    _plan_direct(planner, factors, None, name)


def _across_groups(factors: Factors) -> Factors | None:
    """As one group, whose columns are those of all."""
    a, b = (t.transpose(*range(1, len(t.shape) - 1), 0, len(t.shape) - 1) for t in (factors.a, factors.b))
    rank = len(a.shape)
    if not all(tensor.can_merge(0, 2) for tensor in factors.destination.tensors):
        return None
    a, b = (tensor.merge(rank - 2, rank).insert(0) for tensor in (a, b))
    return Factors(a, factors.axes, b, factors.destination.view(lambda tensor: tensor.merge(0, 2).insert(0)))


def _cycles(factors: Factors, lanes: int) -> float:
    result = factors.destination.tensor
    groups, columns, taps, rows = result.shape
    pixels, vectors = math.prod(factors.sizes), math.ceil(columns / lanes)
    step = max(rows * vectors * 0.53, (rows + 1) / 1.9 if vectors == 1 else 0)
    writing = rows * vectors * (3 if result.strides[1] == 1 else 8)
    return groups * (taps * (pixels * step + writing) + 3 * pixels * (vectors + math.ceil(rows / lanes)))


def choose_splits(chunks: int, terms: float, least_terms: int, blocks: float) -> int:
    """A power of two where it serves to make tasks, which then share out evenly."""
    wanted = min(terms / least_terms * (2 if blocks < 4 else 1), _WANTED_TASKS / blocks, chunks)
    return max(2 ** int(math.log2(max(wanted, 1))), math.ceil(chunks / _MOST_CHUNKS))


def choose_blocks(shape: Sequence[int], elements: float, panel: int, row_unit: int, tasks: float) -> tuple[int, int]:
    """Of rows and of columns: nearly square, since each factor is staged again for each block of the other."""
    _, columns, _, rows = shape
    panels = math.ceil(columns / panel)
    elements = min(elements, rows * panels * panel / max(tasks, 1))
    column_block = panel * even_block(panels, max(math.sqrt(elements), elements / rows) / panel)
    return even_block(rows, max(elements / column_block, row_unit), row_unit), column_block


@contextmanager
def split_results(
    planner: Planner, destination: Destination, splits: int, taps_inside: bool
) -> Iterator[tuple[Destination, Lanes]]:
    """Where the kernel writes, with an axis of splits. If there are several, a further step adds them up."""
    result = destination.tensor
    _, columns, taps, rows = result.shape
    order: tuple[int, ...] = (0, 2, 3, 1)
    lanes: Lanes = "columns"
    is_direct = splits == 1
    if taps > 1 and result.strides[2] == 1 and result.strides[3] == taps * (rows > 1) + result.strides[3] * (rows == 1):
        is_direct &= taps_inside and all(t.transpose(0, 1, 3, 2).can_merge(2, 4) for t in destination.tensors)
        if taps_inside:
            order, lanes = (0, 1, 3, 2), "rows and taps"
    elif rows > 1 and result.strides[3] == 1 and (columns == 1 or result.strides[1] != 1):
        order, lanes = (0, 1, 2, 3), "rows"
    written = whole = destination.view(lambda tensor: tensor.insert(0))
    if not is_direct:
        shape = (splits, *result.shape)
        strides = dense_strides(shape, (0, *(axis + 1 for axis in order)))
        written = Destination(planner.reserve_workspace(math.prod(shape), planner.real).restride(shape, strides))
    merged = written.view(lambda tensor: tensor.transpose(0, 1, 2, 4, 3).merge(3, 5).insert(3))
    yield merged if lanes == "rows and taps" else written, lanes
    if not is_direct:
        plan_reduction(planner, Measure("sum"), written.tensor, [0], whole)


def sums_of(
    shape: Sequence[int],
    blocks: tuple[int, int],
    tile: tuple[int, int],
    written: tuple[Destination, Lanes],
    target: Target,
) -> Sums:
    (groups, columns, taps, rows), (destination, lanes), panel = shape, written, tile[1] * target.lanes
    return Sums(
        splits=Runtime(destination.tensor.shape[0]),
        groups=Runtime(groups),
        taps=taps,
        rows=Runtime(rows),
        row_block=Runtime(blocks[0]),
        columns=Runtime(columns),
        column_block=Runtime(blocks[1]),
        panel=panel,
        last_vectors=math.ceil(columns % panel / target.lanes) or tile[1],
        tile_rows=tile[0],
        epilogue=destination.epilogue(-3 if lanes == "columns" else -1),
        lanes=lanes,
    )


def count_tasks(sums: Sums) -> int:
    return sums.splits * sums.groups * count_blocks([sums.rows, sums.columns], [sums.row_block, sums.column_block])


def _small_tile(columns: int, kernel: int, groups: SmallGroups, target: Target) -> tuple[int, int]:
    """Taps and vectors."""
    registers = target.registers - 1 - target.product_temporaries - (groups.outputs > 1)
    taps = math.ceil(kernel / math.ceil(kernel / min(registers - 1, 7)))
    vectors = math.ceil(columns / target.lanes)
    return taps, math.ceil(vectors / math.ceil(vectors / min(4, registers // (taps + 1))))


def _plan_direct(planner: Planner, factors: Factors, small_groups: SmallGroups | None, name: str) -> None:
    (a, axes, b, destination), target, lanes = factors, planner.target, planner.target.lanes
    groups, columns, taps, rows = shape = destination.tensor.shape
    sizes, last = factors.sizes, axes[-1]
    image_block, *pixel_blocks = box_blocks([max(size, 1) for size in sizes], _CHUNK_PIXELS)
    apart = [axis.dilation > 2 * block * axis.stride for axis, block in zip(axes, pixel_blocks, strict=True)]
    joins_taps = not small_groups and rows <= min(_JOINED_ROWS, lanes) and last.kernel > 1 == last.dilation
    tile = outer_tile_shape(columns, target)
    if small_groups:
        tile = _small_tile(columns, 1 if apart[-1] else last.kernel, small_groups, target)
        small_groups = small_groups._replace(tile_taps=tile[0])
    panel, cycles = tile[1] * lanes, _cycles(factors, lanes)

    elements = rows * panel if small_groups else _BLOCK_ELEMENTS / taps
    natural = groups * count_blocks([rows, columns], choose_blocks(shape, elements, panel, lanes, 1))
    splits = choose_splits(count_blocks(sizes, [image_block, *pixel_blocks]), math.prod(sizes), _SPLIT_PIXELS, natural)
    threads = planner.threads_for(cycles)
    blocks = choose_blocks(shape, elements, panel, lanes, (threads > 1) * 2 * threads / splits / groups)
    pitch = rows if joins_taps else panel if small_groups else Runtime((math.ceil(blocks[0] / lanes) | 1) * lanes)
    with split_results(planner, destination, splits, not joins_taps) as written:
        spec = Correlation(
            sums=sums_of(shape, (blocks[0], panel) if small_groups else blocks, tile, written, target),
            images=Runtime(sizes[0]),
            image_block=Runtime(image_block),
            sweeps=tuple(map(sweep_of, axes, pixel_blocks)),
            apart=tuple(apart),
            spans=tuple(
                Runtime(axis._replace(kernel=1 if is_apart else axis.kernel).span(block))
                for axis, block, is_apart in zip(axes, pixel_blocks, apart, strict=True)
            ),
            a=images_of(a),
            b=images_of(b),
            pitch=pitch,
            joins_taps=joins_taps,
            small_groups=small_groups,
        )
        form = "lanes across the groups" if small_groups else "lanes along the columns"
        planner.add(
            correlate,
            spec,
            tasks=count_tasks(spec.sums),
            cycles=cycles,
            scratch=spec.scratch_sizes(lanes, planner.real.itemsize),
            description=f"{name}; tile {tile[0]}×{panel}, {form}; pixels in {splits} splits",
        )
