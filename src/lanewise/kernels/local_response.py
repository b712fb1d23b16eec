"""Local response normalisation: each element over a power of the sum of squares of the channels around it."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from lanewise.codegen.kernel import Kernel, offset_of
from lanewise.codegen.memory import Bounds, Pointer
from lanewise.codegen.types import I64
from lanewise.codegen.values import Index, Value, maximum, minimum
from lanewise.kernels.epilogue import Site
from lanewise.kernels.floats import fused, real_of_bits
from lanewise.kernels.map import Mapping, task_ranges
from lanewise.kernels.vector_math import pow, sqrt

Gives = Literal["normalized", "base", "sum"]
"""The result, the base of its power, or the plain sum of the window."""


class LocalResponse(NamedTuple):
    mapping: Mapping
    channel_axis: int
    """If it is the last, on which the lanes lie, the source is contiguous along it."""
    before: int
    after: int
    factor_bits: int
    offset_bits: int
    power_bits: int | None
    """None is the usual 3/4, which two square roots give."""
    gives: Gives = "normalized"


def _window(k: Kernel, spec: LocalResponse, here: Pointer, channel: Index, count: Index | None) -> Iterator[Value]:
    strides, channels = spec.mapping.source.strides, spec.mapping.shape[spec.channel_axis]
    if spec.channel_axis < len(strides) - 1:
        start, stop = maximum(-spec.before, -channel), minimum(spec.after + 1, channels - channel)
        is_known = isinstance(spec.before, int) and isinstance(spec.after, int)
        for is_whole in k.cases(is_known and stop - start == spec.before + spec.after + 1):
            for tap in range(-spec.before, spec.after + 1) if is_whole else k.range(start, stop):
                yield (here + tap * strides[spec.channel_axis]).load(count, stride=strides[-1])
        return
    taps, first = spec.before + spec.after + 1, channel - spec.before
    is_inside = count is None and not k.target.free_masks and (first >= 0) & (first + taps + k.lanes <= channels + 1)
    for is_whole in k.cases(is_inside):
        valid = None if is_whole else Bounds.between(k, -first, channels - first, taps + k.lanes)
        for tap in range(taps) if isinstance(taps, int) else k.range(taps):
            yield (here + (tap - spec.before)).load_phases(1, 1, valid and valid.seen_from(tap))[0]


def normalize_locally(k: Kernel, spec: LocalResponse) -> None:
    mapping = spec.mapping
    *outer, (start, stop) = task_ranges(k, mapping)
    source, origin = k.array(mapping.source), Site.origin(k, mapping.epilogue)
    factor, offset = (real_of_bits(k.coerce(bits, I64)) for bits in (spec.factor_bits, spec.offset_bits))
    for position in k.grid(outer):
        for first, count in k.chunks(start, stop, k.lanes):
            corner = (*position, first)
            here, channel = source + offset_of(corner, mapping.source.strides), corner[spec.channel_axis]
            total = k.var(k.constant(0, here.loaded.vector(k.lanes)))
            for neighbour in _window(k, spec, here, channel, count):
                total.value = (
                    total.value + neighbour if spec.gives == "sum" else fused(neighbour, neighbour, total.value)
                )
            result = total.value if spec.gives == "sum" else fused(total.value, factor, offset)
            if spec.gives == "normalized":
                result = here.load(count, stride=mapping.source.strides[-1]) / _power(k, spec, result)
            origin.at(*corner).write(result, -1, count)


def _power(k: Kernel, spec: LocalResponse, base: Value) -> Value:
    if spec.power_bits is None:
        return sqrt(base) * sqrt(sqrt(base))
    return pow(base, real_of_bits(k.coerce(spec.power_bits, I64)))
