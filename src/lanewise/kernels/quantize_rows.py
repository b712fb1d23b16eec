"""Quantises rows to int8, each with the scale that takes its largest magnitude to 127."""

from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View, offset_of
from lanewise.codegen.memory import Pointer
from lanewise.codegen.values import Index, Value, maximum
from lanewise.kernels.fold import Accumulator, Fold, across_lanes

_LARGEST = 127
_LEAST_MAGNITUDE = 2.0**-120  # so that the scale and its inverse are finite


class RowQuantization(NamedTuple):
    """The views have strides along steps and rows. A task is a block of rows, counted through all steps."""

    steps: int
    batch: int
    block: int
    depth: int
    source: View
    """With a third stride, along the depth."""
    values: View
    scales: View


def quantize_row(k: Kernel, source: Pointer, stride: Index, depth: Index, values: Pointer, zero: int = 0) -> Value:
    """Gives the scale. `zero` is the zero point. The row's last vector is stored whole."""
    fold = Fold("max")
    magnitudes = Accumulator(k, fold)
    for first, count in k.chunks(0, depth, k.lanes):
        magnitudes.add(abs((source + first * stride).load(count, stride=stride, fill=0)))
    largest = maximum(_first_lane(across_lanes([magnitudes], fold)), _LEAST_MAGNITUDE)
    inverse = _LARGEST / largest
    for first, count in k.chunks(0, depth, k.lanes):
        levels = k.intrinsic("roundeven", (source + first * stride).load(count, stride=stride, fill=0) * inverse)
        (values + first).store(levels + zero)
    scale: Value = largest / _LARGEST
    return scale


def _first_lane(vector: Value) -> Value:
    return vector.k.pure(vector.type.element, f"extractelement {vector.typed}, i64 0")


def quantize_rows(k: Kernel, spec: RowQuantization) -> None:
    for row in k.range(*k.block(k.task, spec.block, spec.steps * spec.batch)):
        position = k.unravel(row, (spec.steps, spec.batch))
        source, values, scale = (
            k.array(view) + offset_of(position, view.strides[:2]) for view in (spec.source, spec.values, spec.scales)
        )
        scale[0] = quantize_row(k, source, spec.source.strides[2], spec.depth, values)
