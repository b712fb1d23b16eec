"""What the kernels of weight gradients share: their factors, how the sums are cut up, and where they go."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lanewise.codegen.kernel import Runtime
from lanewise.core.layout import dense_strides
from lanewise.core.tensor import Tensor
from lanewise.core.window import Axis
from lanewise.kernels.correlation import Lanes, Sums
from lanewise.primitives.folding import Measure, plan_reduction
from lanewise.primitives.planner import Destination, Planner, count_blocks, even_block
from lanewise.targets import Target

MOST_CHUNKS = 256  # in one split, for the error bound
_WANTED_TASKS = 32

Written = tuple[Destination, Lanes]


class Factors(NamedTuple):
    """`a` and `b` are [group, image, spatial…, channel], and the destination is [group, column, tap, row]."""

    a: Tensor
    axes: tuple[Axis, ...]
    b: Tensor
    destination: Destination

    @property
    def shape(self) -> tuple[int, ...]:
        return self.destination.tensor.shape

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


def choose_splits(chunks: int, terms: float, least_terms: int, blocks: float) -> int:
    """A power of two where it serves to make tasks, which then share out evenly."""
    wanted = min(terms / least_terms * (2 if blocks < 4 else 1), _WANTED_TASKS / blocks, chunks)
    return max(2 ** int(math.log2(max(wanted, 1))), math.ceil(chunks / MOST_CHUNKS))


def choose_blocks(shape: Sequence[int], elements: float, panel: int, row_unit: int, tasks: float) -> tuple[int, int]:
    """Of rows and of columns: nearly square, since each factor is staged again for each block of the other."""
    _, columns, _, rows = shape
    panels = math.ceil(columns / panel)
    elements = min(elements, rows * panels * panel / max(tasks, 1))
    column_block = panel * even_block(panels, max(math.sqrt(elements), elements / rows) / panel)
    return even_block(rows, max(elements / column_block, row_unit), row_unit), column_block


@contextmanager
def split_results(planner: Planner, destination: Destination, splits: int, taps_inside: bool) -> Iterator[Written]:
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
    written: Written,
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
