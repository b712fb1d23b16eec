"""Transforms packed weights for the Winograd kernel."""

import math
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View
from lanewise.codegen.memory import Pointer
from lanewise.codegen.values import Index, ceil_div, minimum
from lanewise.core.toom_cook import Filter, transforms
from lanewise.kernels.linear_map import Grid, map_grid, temporary_size


class WeightTransform(NamedTuple):
    """Both are [panel, tap or position, element]. A task is a block of elements of one panel."""

    filters: tuple[Filter, ...]
    source: View
    destination: View
    elements: int
    block: int


def transform_weights(k: Kernel, spec: WeightTransform) -> None:
    matrices = [transforms(shape).weights for shape in spec.filters]
    temporary = Pointer(k.stack(k.real.vector(k.lanes), temporary_size(matrices)), k.real)
    panel, number = k.task // ceil_div(spec.elements, spec.block), k.task % ceil_div(spec.elements, spec.block)

    def grid(view: View, counts: list[int], first: Index) -> Grid:
        strides = [spec.elements * math.prod(counts[axis:]) for axis in range(len(counts) + 1)]
        return Grid(k.array(view) + panel * strides[0] + first, strides[1:])

    start, stop = k.block(number, spec.block, spec.elements)
    for position in k.range(start, stop, k.lanes):
        first = minimum(position, stop - k.lanes)  # this CPU's vectors may be longer than the target's
        source = grid(spec.source, [shape.kernel for shape in spec.filters], first)
        map_grid(
            k, matrices, source, grid(spec.destination, [shape.positions for shape in spec.filters], first), temporary
        )
