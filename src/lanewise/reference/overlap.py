"""Which taps and outputs of a window meet real input. Padding is never built, so it is never multiplied."""

from typing import NamedTuple

from lanewise.core.window import Axis


class Overlap(NamedTuple):
    """Tap `fixed` reads `inputs` for the outputs `others`; or output `fixed`, with the taps `others`."""

    fixed: int
    others: slice
    inputs: slice


def by_tap(axis: Axis) -> list[Overlap]:
    return _overlaps(axis, axis.kernel, axis.dilation, axis.out, axis.stride)


def by_output(axis: Axis) -> list[Overlap]:
    return _overlaps(axis, axis.out, axis.stride, axis.kernel, axis.dilation)


def _overlaps(axis: Axis, count: int, step: int, other_count: int, other_step: int) -> list[Overlap]:
    size = axis.size + min(axis.after, 0)  # negative padding crops
    found = []
    for fixed in range(count):
        origin = fixed * step - axis.before
        first = max(0, -(origin // other_step))
        end = min(other_count, -((origin - size) // other_step))
        if first < end:
            inputs = slice(origin + first * other_step, origin + (end - 1) * other_step + 1, other_step)
            found.append(Overlap(fixed, slice(first, end), inputs))
    return found
