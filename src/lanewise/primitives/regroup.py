"""Plans copies whose contiguous runs are short, as tiles that are shuffled in registers."""

import math
from collections.abc import Sequence

from lanewise.codegen.kernel import Runtime
from lanewise.core.tensor import Tensor
from lanewise.kernels.epilogue import MAX_UNROLLED_PROGRAM
from lanewise.kernels.map import Mapping
from lanewise.kernels.operations import cost_of
from lanewise.kernels.regroup import Extent, Regrouping, map_regrouped
from lanewise.primitives.planner import Destination, Planner, count_blocks, even_block, view_of
from lanewise.primitives.reorder import TASK_ELEMENTS, normal_copy, plan_copy

_LEAST_ELEMENTS = 512
"""Each shape of tile is a kernel of its own, which a smaller copy does not repay."""
_SHORT_AXIS_VECTORS = 4


def plan_regrouped_copy(planner: Planner, source: Tensor, destination: Destination) -> None:
    """As `plan_copy`, to which it leaves the copies that tiles would not speed up."""
    source, destination = normal_copy(source, destination)
    result, lanes = destination.tensor, planner.target.lanes
    read, written = _vector_of(source, lanes), _vector_of(result, lanes)
    has_long_rows = source.strides[-1] == 1 and source.shape[-1] > _SHORT_AXIS_VECTORS * lanes
    if (
        not (read and written)
        or has_long_rows
        or source.size < _LEAST_ELEMENTS
        or destination.operands
        or cost_of(destination.program) > MAX_UNROLLED_PROGRAM
        or planner.target.vector_length  # its strided accesses cost less than its shuffles
    ):
        return plan_copy(planner, source, destination)

    tile = _tile(source.shape, read, written, planner.target.registers * lanes)
    block = _task_block(source, result, tile)
    # An axis that a tile covers needs no loop.
    is_covered = [size == extent for size, extent in zip(source.shape, tile, strict=True)]
    shape, blocks = (
        tuple(size if covered else Runtime(size) for size, covered in zip(sizes, is_covered, strict=True))
        for sizes in (source.shape, block)
    )
    mapping = Mapping(shape, blocks, view_of(source), destination.epilogue(-1), unrolled=True)
    vectors = count_blocks(source.shape, tile) * math.prod(tile) / min(map(_lanes_of, (read, written)))
    planner.add(
        map_regrouped,
        Regrouping(mapping, tile, read, written),
        tasks=count_blocks(source.shape, block),
        cycles=4 * vectors,
        description=f"shuffle tiles of {'×'.join(str(size) for size in tile if size > 1)} in registers",
    )


def _lanes_of(vector: Sequence[Extent]) -> int:
    return math.prod(extent.size for extent in vector)


def _contiguous_axes(tensor: Tensor) -> list[int]:
    """The axes that together walk memory without a gap, the innermost first."""
    by_stride = {stride: axis for axis, stride in enumerate(tensor.strides) if tensor.shape[axis] > 1}
    axes, run = [], 1
    while run in by_stride:
        axes.append(by_stride[run])
        run *= tensor.shape[axes[-1]]
    return axes


def _vector_of(tensor: Tensor, lanes: int) -> tuple[Extent, ...]:
    """The largest contiguous box that a vector holds."""
    extents: list[Extent] = []
    for axis in _contiguous_axes(tensor):
        room = lanes // _lanes_of(extents)
        if room > 1:
            extents.append(Extent(axis, min(room, tensor.shape[axis])))
    return tuple(extents)


def _tile(shape: Sequence[int], read: Sequence[Extent], written: Sequence[Extent], room: int) -> tuple[int, ...]:
    """The least box that holds both vectors. It takes in a short axis whole, since a loop of two turns is slow."""
    tile = [max(dict(side).get(axis, 1) for side in (read, written)) for axis in range(len(shape))]
    for axis, _ in (written[-1], read[-1]):
        if shape[axis] <= _SHORT_AXIS_VECTORS * tile[axis] and math.prod(tile) // tile[axis] * shape[axis] <= room:
            tile[axis] = shape[axis]
    return tuple(tile)


def _task_block(source: Tensor, result: Tensor, tile: Sequence[int]) -> list[int]:
    """Grows a tile into a task's box, always along the side whose contiguous runs are the shorter."""
    shape, block = source.shape, list(tile)

    def next_axis(tensor: Tensor) -> tuple[int, int]:
        """The length of the runs, and the axis that would lengthen them."""
        by_stride = sorted(range(len(shape)), key=lambda axis: abs(tensor.strides[axis]))
        axis = next(axis for axis in by_stride if block[axis] < shape[axis])
        return abs(tensor.strides[axis]) * block[axis], axis

    while math.prod(block) < min(TASK_ELEMENTS, source.size):
        _, axis = min(next_axis(source), next_axis(result))
        block[axis] = min(2 * block[axis], shape[axis])
    return list(map(even_block, shape, block, tile))
