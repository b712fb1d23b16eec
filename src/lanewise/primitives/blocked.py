"""Reorders to and from blocked layouts.

An index along a blocked axis is a number with several digits, and each digit has a stride. So the array falls into
a few boxes, whole blocks and then tails, and each box is an ordinary strided copy with one axis for each digit.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.core.layout import Digit, Digits, Layout, dense_strides, order_of, parse_layout
from lanewise.core.problems import ReorderProblem
from lanewise.core.tensor import Tensor
from lanewise.primitives.planner import Destination, Outcome, Planner
from lanewise.primitives.regroup import plan_regrouped_copy
from lanewise.primitives.reorder import plan_zeros


class BlockedReorder(NamedTuple):
    """A blocked source or result is a flat buffer."""

    shape: tuple[int, ...]
    source: str | None
    """None for a plain array."""
    layout: str | None
    """None is row-major."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("x",)

    def check(self, *tensors: Tensor) -> Outcome:
        (x,), shape, rank = tensors, self.shape, len(self.shape)
        source = Layout(order_of(x.shape, x.strides)) if self.source is None else parse_layout(self.source, rank)
        result = Layout(tuple(range(rank))) if self.layout is None else parse_layout(self.layout, rank)
        if source.blocks and x.shape != (source.buffer_size(shape),):
            raise ValueError(f"x.data has been reshaped to {x.shape}; it must stay ({source.buffer_size(shape)},)")
        buffer_size = result.buffer_size(shape) if result.blocks else None
        problem = ReorderProblem(shape, source.tag, result.tag)
        return Outcome(problem, shape, result.order, x.dtype, buffer_size=buffer_size, only_moves=True)

    def plan(self, planner: Planner, problem: ReorderProblem, destination: Destination, *tensors: Tensor) -> None:
        shape = problem.shape
        source_layout, layout = (parse_layout(tag, len(shape)) for tag in (problem.source, problem.destination))
        source, result = _Stored.of(tensors[0], shape, source_layout), _Stored.of(destination.tensor, shape, layout)
        if not all(map(_nest, _places([source, result]))):
            # Blocks such as 16 and 24 have no digits in common, but each has with a plain array.
            workspace = planner.reserve_workspace(math.prod(shape), source.tensor.dtype)
            plain = _Stored.plain(workspace.restride(shape, dense_strides(shape, layout.order)))
            _plan_boxes(planner, shape, source, plain, Destination(plain.tensor))
            source = plain
        _plan_boxes(planner, shape, source, result, destination)
        for region in _padding(shape, layout.padded_shape(shape)):
            for box in _boxes(region, _places([result])):
                plan_zeros(planner, result.view(box))


class _Run(NamedTuple):
    """Indices along one axis: from `start`, all that these digits count."""

    start: int
    counts: tuple[int, ...]
    places: tuple[int, ...]


_Box = tuple[_Run, ...]


class _Stored(NamedTuple):
    """A tensor, with the digits that lead from a logical index to its element."""

    tensor: Tensor
    digits: tuple[Digits, ...]

    @classmethod
    def plain(cls, tensor: Tensor) -> _Stored:
        return cls(tensor, tuple((Digit(1, stride),) for stride in tensor.strides))

    @classmethod
    def of(cls, tensor: Tensor, shape: Sequence[int], layout: Layout) -> _Stored:
        return cls(tensor, layout.digits(shape, tensor.strides[0])) if layout.blocks else cls.plain(tensor)

    def view(self, box: _Box) -> Tensor:
        pairs = list(zip(box, self.digits, strict=True))
        shape = [count for run in box for count in run.counts]
        strides = [_distance(place, digits) for run, digits in pairs for place in run.places]
        offset = sum(_distance(run.start, digits) for run, digits in pairs)
        return self.tensor.restride(shape, strides)._replace(offset=self.tensor.offset + offset)


def _distance(index: int, digits: Digits) -> int:
    """In elements, from index 0."""
    distance = 0
    for place, stride in reversed(digits):
        distance += index // place * stride
        index %= place
    return distance


def _places(arrays: Sequence[_Stored]) -> list[list[int]]:
    """For each axis, every place at which some array has a digit, rising."""
    by_axis = zip(*(array.digits for array in arrays), strict=True)
    return [sorted({digit.place for digits in axis for digit in digits}) for axis in by_axis]


def _nest(places: Sequence[int]) -> bool:
    return all(outer % inner == 0 for inner, outer in itertools.pairwise(places))


def _runs(indices: range, places: Sequence[int]) -> Iterator[_Run]:
    """Covers a range with runs in which no digit carries, each as long as it can be."""
    start, stop = indices.start, indices.stop
    while start < stop:
        used = [place for place in places if start % place == 0 and start + place <= stop]
        carry = min([stop, *(start - start % place + place for place in places[len(used) :])])
        count = (carry - start) // used[-1]
        yield _Run(start, (*(outer // inner for inner, outer in itertools.pairwise(used)), count), tuple(used))
        start += count * used[-1]


def _boxes(region: Sequence[range], places: Sequence[Sequence[int]]) -> Iterator[_Box]:
    return itertools.product(*map(_runs, region, places))


def _padding(shape: Sequence[int], padded: Sequence[int]) -> Iterator[list[range]]:
    """Regions that do not overlap."""
    for axis, size in enumerate(shape):
        yield [*map(range, shape[:axis]), range(size, padded[axis]), *map(range, padded[axis + 1 :])]


def _plan_boxes(
    planner: Planner, shape: Sequence[int], source: _Stored, result: _Stored, destination: Destination
) -> None:
    written = [result, *map(_Stored.plain, destination.operands)]
    for box in _boxes([*map(range, shape)], _places([source, result])):
        plan_regrouped_copy(planner, source.view(box), destination.with_tensors([each.view(box) for each in written]))
