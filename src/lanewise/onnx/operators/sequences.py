"""Sequences of tensors, which are Python lists and are never changed in place."""

from typing import Any

import numpy as np

from lanewise.onnx import types
from lanewise.onnx.operators.shapes import parts
from lanewise.onnx.operators.table import Call, Value, checked_axis, only, operator, type_option


def _sequence_type(call: Call) -> list[str]:
    return [f"seq({type_option('dtype', ''.join(call.types[:1]) or types.FLOAT)(call)[0]})"]


def _element_type(call: Call) -> list[str]:
    return [types.element(call.types[0])]


def _position(position: Any, count: int, last: int) -> int:
    """Counted from the start. None is the last that is allowed."""
    place = last if position is None else only(position)
    if not -count <= place <= last:
        raise IndexError(f"the position is {place}, but the sequence has {count} tensors")
    return int(place + count if place < 0 else place)


@operator("SequenceEmpty", "numpy", gives=_sequence_type)
def empty(*, dtype: int = 0) -> list[Value]:
    return []


@operator("SequenceConstruct", "numpy", gives=_sequence_type)
def construct(*values: Value) -> list[Value]:
    return list(values)


@operator("SequenceLength", "numpy")
def length(sequence: list[Value]) -> Value:
    return np.array(len(sequence), np.int64)


@operator("SequenceAt", "numpy", static="position", gives=_element_type)
def at(sequence: list[Value], position: Any) -> Value:
    return sequence[_position(position, len(sequence), len(sequence) - 1)]


@operator("SequenceInsert", "numpy", static="position")
def insert(sequence: list[Value], value: Value, position: Any = None) -> list[Value]:
    place = _position(position, len(sequence), len(sequence))
    return [*sequence[:place], value, *sequence[place:]]


@operator("SequenceErase", "numpy", static="position")
def erase(sequence: list[Value], position: Any = None) -> list[Value]:
    place = _position(position, len(sequence), len(sequence) - 1)
    return sequence[:place] + sequence[place + 1 :]


@operator("SplitToSequence", "numpy", static="split", gives=_sequence_type)
def split_to_sequence(x: Value, split: Any = None, *, axis: int = 0, keepdims: int = 1) -> list[Value]:
    axis = checked_axis(axis, x.ndim)
    if isinstance(split, list):
        return parts(x, split, axis)
    size = 1 if split is None else split
    pieces = parts(x, [min(size, x.shape[axis] - start) for start in range(0, x.shape[axis], size)], axis)
    return pieces if keepdims or split is not None else [piece.squeeze(axis) for piece in pieces]


@operator("ConcatFromSequence", "numpy", gives=_element_type)
def concat_from_sequence(sequence: list[Value], *, axis: int, new_axis: int = 0) -> Value:
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)
