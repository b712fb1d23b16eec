"""Nodes that only change how memory is read, and what each does to strides."""

import functools
import math
from collections.abc import Sequence

from lanewise.api.arrays import numpy_dtype
from lanewise.api.preparation import check_size
from lanewise.core.dtypes import DType
from lanewise.core.layout import Order, dense_strides
from lanewise.graph.nodes import Node, Shape
from lanewise.runtime.memory import ArrayForm


def transpose(node: Node, axes: Sequence[int]) -> Node:
    if node.kind == "transpose":
        node, axes = node.inputs[0], [node.detail[axis] for axis in axes]
    if list(axes) == sorted(axes):
        return node
    return Node("transpose", (node,), tuple([node.shape[axis] for axis in axes]), node.dtype, tuple(axes))


def swap_last_axes(node: Node) -> Node:
    rank = len(node.shape)
    return transpose(node, (*range(rank - 2), rank - 1, rank - 2))


def reshape(node: Node, shape: Shape) -> Node:
    check_size(shape, node.dtype.itemsize)
    node = node.inputs[0] if node.kind == "reshape" and shape != node.shape else node
    return node if shape == node.shape else Node("reshape", (node,), shape, node.dtype)


def along(vector: Node, axis: int, rank: int) -> Node:
    """Shaped so that it broadcasts along one axis."""
    return reshape(vector, (vector.size, *[1] * (rank - 1 - axis % rank)))


def sliced(node: Node, ranges: Sequence[range]) -> Node:
    if all(each == range(size) for each, size in zip(ranges, node.shape, strict=True)):
        return node
    steps = tuple([(each.start, each.step) if len(each) > 1 else (each.start * len(each), 1) for each in ranges])
    return Node("slice", (node,), tuple(map(len, ranges)), node.dtype, steps)


def narrow(node: Node, axis: int, start: int, size: int) -> Node:
    ranges = list(map(range, node.shape))
    ranges[axis] = range(start, start + size)
    return sliced(node, ranges)


def broadcast(node: Node, shape: Shape) -> Node:
    check_size(shape, node.dtype.itemsize)
    return node if shape == node.shape else Node("broadcast", (node,), shape, node.dtype)


def bitcast(node: Node, dtype: DType, first_byte: int = 0) -> Node:
    """Some or all of the bytes of each element."""
    if node.kind == "bitcast":
        node, first_byte = node.inputs[0], first_byte + node.detail
    return node if dtype == node.dtype else Node("bitcast", (node,), node.shape, dtype, first_byte)


def inverse(axes: Sequence[int]) -> Order:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


@functools.lru_cache(maxsize=4096)
def dense_form(dtype: DType, shape: Shape, order: Order | None = None) -> ArrayForm:
    """With no order, it is row-major."""
    strides = dense_strides(shape, tuple(range(len(shape))) if order is None else order)
    return ArrayForm(numpy_dtype(dtype), shape, tuple([stride * dtype.itemsize for stride in strides]))


@functools.lru_cache(maxsize=4096)
def _reshaped(form: ArrayForm, shape: Shape) -> ArrayForm | None:
    if not all(shape):
        return ArrayForm(form.dtype, shape, (0,) * len(shape))
    axes = [(size, stride) for size, stride in zip(form.shape, form.strides, strict=True) if size != 1]
    strides, left, step = [], 1, form.dtype.itemsize
    for size in reversed(shape):
        if left == 1 and size != 1:
            left, step = axes.pop()
        while left % size:
            outer_size, outer_stride = axes.pop()
            if outer_stride != left * step:
                return None
            left *= outer_size
        strides.append(step)
        left, step = left // size, step * size
    return ArrayForm(form.dtype, shape, tuple(reversed(strides)))


def seen_through(view: Node, form: ArrayForm) -> tuple[int, ArrayForm] | None:
    """From the form of a view's input, its own offset in bytes and its form. None if only a copy will do."""
    offset, dtype, strides = 0, form.dtype, form.strides
    if view.kind == "reshape":
        reshaped = _reshaped(form, view.shape)
        return reshaped and (0, reshaped)
    if view.kind == "transpose":
        strides = tuple([strides[axis] for axis in view.detail])
    elif view.kind == "slice":
        offset = sum(start * stride for (start, _), stride in zip(view.detail, strides, strict=True))
        strides = tuple([step * stride for (_, step), stride in zip(view.detail, strides, strict=True)])
    elif view.kind == "broadcast":
        kept = [stride * (size != 1) for size, stride in zip(form.shape, strides, strict=True)]
        strides = (*[0] * (len(view.shape) - len(kept)), *kept)
    else:
        offset, dtype = view.detail, numpy_dtype(view.dtype)
    return offset * bool(math.prod(view.shape)), ArrayForm(dtype, view.shape, strides)


def is_invertible(node: Node) -> bool:
    """Whether it is a view of all of its input, with each byte once."""
    return node.kind in ("transpose", "reshape") or (
        node.kind == "bitcast" and node.dtype.itemsize == node.inputs[0].dtype.itemsize
    )


def undone(view: Node, node: Node) -> Node:
    """Views a node that has the shape of an invertible view as that view's input is."""
    if view.kind == "transpose":
        return transpose(node, inverse(view.detail))
    return reshape(node, view.inputs[0].shape) if view.kind == "reshape" else bitcast(node, view.inputs[0].dtype)
