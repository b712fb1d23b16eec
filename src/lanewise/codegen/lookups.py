"""Reads at indices that are known only when the kernel runs."""

from collections.abc import Sequence

from lanewise.codegen.conversions import decode
from lanewise.codegen.memory import Pointer
from lanewise.codegen.types import ADDRESS, BOOL, I32, I64
from lanewise.codegen.values import Index, Value, is_static, select
from lanewise.core.dtypes import DType


def look_up(vectors: Sequence[Value], indices: Value) -> Value:
    """Lane `i` of the result is element `indices[i]` of the vectors laid end to end."""
    lanes = indices.type.lanes
    within = indices if len(vectors) == 1 else indices & lanes - 1
    result = _permute(vectors[0], within)
    for number, vector in enumerate(vectors[1:], 1):
        result = select(indices < number * lanes, result, _permute(vector, within))
    return result


def _permute(vector: Value, indices: Value) -> Value:
    """LLVM has no instruction for this, but knows the pattern."""
    k, result = vector.k, Value(vector.k, vector.type, "poison")
    for lane in range(vector.type.lanes):
        index = k.pure(indices.type.element, f"extractelement {indices.typed}, i64 {lane}")
        element = k.pure(vector.type.element, f"extractelement {vector.typed}, {index.typed}")
        result = k.pure(vector.type, f"insertelement {result.typed}, {element.typed}, i64 {lane}")
    return result


def gather(start: Pointer, dtype: DType, indices: Value, stride: Index) -> Value:
    """Lane `i` of the result is `start[indices[i] * stride]`."""
    k, vector = start.k, start.vector
    offsets = indices if is_static(stride, 1) else indices.to(I64) * stride
    where = k.pure(
        ADDRESS.vector(vector.lanes), f"getelementptr {start.element}, {start.address.typed}, {offsets.typed}"
    )
    alignment, every_lane = k.constant(start.element.bytes, I32), k.constant(1, BOOL.vector(vector.lanes))
    name = f"llvm.masked.gather.{vector.suffix}.{where.type.suffix}"
    stored: Value = k.call(name, vector, where, alignment, every_lane, k.constant(0, vector))
    return stored if start.loaded == start.element else decode(stored, dtype, start.loaded)
