"""Copies that bring an awkward array into a layout that a kernel can use."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lanewise.core.dtypes import DType
from lanewise.core.layout import Order, dense_strides
from lanewise.core.tensor import Tensor
from lanewise.primitives.planner import OWN_BUFFER, Destination, Planner
from lanewise.primitives.reorder import plan_copy, plan_zeros


def pack(planner: Planner, size: int, copies: Sequence[tuple[Tensor, Tensor]], zeroed: bool = False) -> Tensor:
    """A buffer filled by copies from sources to places in it. `zeroed` clears the rest."""
    placed = tuple((source._replace(scaling=None), place._replace(slot=OWN_BUFFER)) for source, place in copies)
    return planner.derive(size, copies[0][1].dtype, _copy_all, placed, zeroed)


def _copy_all(planner: Planner, buffer: Tensor, copies: Sequence[tuple[Tensor, Tensor]], zeroed: bool) -> None:
    if zeroed and not planner.runs_once:
        plan_zeros(planner, buffer)
    for source, place in copies:
        plan_copy(planner, source, Destination(place._replace(slot=buffer.slot, offset=buffer.offset + place.offset)))


def in_order(
    planner: Planner, tensor: Tensor, order: Order, expand: Sequence[int] = (), dtype: DType | None = None
) -> Tensor:
    """The tensor, dense in an order. Its broadcast axes stay broadcast, but for those to expand."""
    shape = [size if tensor.strides[a] or a in expand else min(size, 1) for a, size in enumerate(tensor.shape)]
    source = tensor.restride(shape, tensor.strides)
    place = Tensor(0, source.shape, dense_strides(shape, order), 0, dtype or tensor.dtype)
    if place.dtype == tensor.dtype and source.broadcast(shape).strides == place.broadcast(shape).strides:
        return tensor
    buffer = pack(planner, math.prod(shape), [(source, place)])
    return buffer.restride(shape, place.strides).broadcast(tensor.shape)._replace(scaling=tensor.scaling)


def with_dense_rows(planner: Planner, tensor: Tensor) -> Tensor:
    rank = len(tensor.shape)
    is_dense = tensor.strides[-1] == 1 or tensor.shape[-1] == 1 or not tensor.size
    return tensor if is_dense else in_order(planner, tensor, tuple(range(rank)), expand=[rank - 1])


def as_axes(planner: Planner, tensor: Tensor, cuts: Sequence[int], dtype: DType | None = None) -> Tensor:
    """With the axes between each two cuts merged into one, and no gaps along the last. It is copied if need be."""
    ranges, every = list(itertools.pairwise([0, *cuts, len(tensor.shape)])), range(len(tensor.shape))
    has_gaps = tensor.merge(*ranges[-1]).strides[-1] not in (0, 1)
    if has_gaps or dtype not in (None, tensor.dtype) or not all(tensor.can_merge(*each) for each in ranges):
        tensor = in_order(planner, tensor, tuple(every), every, dtype)
    for each in reversed(ranges):
        tensor = tensor.merge(*each)
    return tensor


@contextmanager
def usable(
    planner: Planner, destination: Destination, order: Order, merged: range, lane_axis: int | None
) -> Iterator[Destination]:
    """The destination with a range of axes merged, and contiguous along an axis of that merged form."""

    def merge(tensor: Tensor) -> Tensor:
        return tensor.merge(merged.start, merged.stop)

    def suits(tensor: Tensor, accept: Callable[[int], bool]) -> bool:
        flat = merge(tensor)
        return tensor.can_merge(merged.start, merged.stop) and (
            lane_axis is None or flat.shape[lane_axis] == 1 or accept(flat.strides[lane_axis])
        )

    result = written = destination.tensor
    if not suits(result, lambda stride: stride == 1):
        written = planner.reserve_workspace(result.size, result.dtype).restride(
            result.shape, dense_strides(result.shape, order)
        )
    operands = [
        operand
        if suits(operand, lambda stride: stride in (0, 1))
        else in_order(planner, operand, order, merged if any(operand.strides[a] for a in merged) else ())
        for operand in destination.operands
    ]
    yield destination.with_tensors([written, *operands]).view(merge)
    if written is not result:
        plan_copy(planner, written, Destination(result))
