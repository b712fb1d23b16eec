"""An operator with several results gives one flat array, in which they follow each other."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from lanewise.core.layout import Order, dense_strides
from lanewise.core.program import IDENTITY
from lanewise.core.tensor import Tensor
from lanewise.primitives.planner import Destination, Planner
from lanewise.primitives.reorder import plan_copy

Shape = tuple[int, ...]


def dense(buffer: Tensor, shape: Shape, order: Order | None = None) -> Tensor:
    """Row-major, unless an order is given."""
    return buffer.restride(shape, dense_strides(shape, order or tuple(range(len(shape)))))


def flat_size(shapes: Mapping[str, Shape]) -> int:
    return sum(map(math.prod, shapes.values()))


def flat_slices(shapes: Mapping[str, Shape], start: int = 0) -> dict[str, tuple[slice, Shape]]:
    """Where each part lies. A negative start counts from the end."""
    parts = {}
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        parts[name], start = (slice(start, None if start < 0 == stop else stop), shape), stop
    return parts


@contextmanager
def flat_parts(planner: Planner, destination: Destination, shapes: Mapping[str, Shape]) -> Iterator[dict[str, Tensor]]:
    """Row-major places for the parts, on their way to the destination."""
    flat = destination.tensor
    if destination.program != IDENTITY or flat.strides != (1,):
        flat = planner.reserve_workspace(flat.size, flat.dtype)
    yield {name: dense(flat.narrow(0, part.start, 0), shape) for name, (part, shape) in flat_slices(shapes).items()}
    if flat is not destination.tensor:
        plan_copy(planner, flat, destination)
