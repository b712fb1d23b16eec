"""A transposed window's way along one spatial axis.

Input `i` adds to outputs `i * stride - before + tap * dilation`. Outputs that lie a stride apart make a phase. They
share their taps, and read the input as an ordinary window of stride 1 does, so no zero is ever inserted.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.values import Index, ceil_div, clamp, maximum, minimum, select
from lanewise.core.window import MAX_WINDOW_VALUE
from lanewise.kernels.sweep import Range, Sweep


class _Phase(NamedTuple):
    window: Sweep
    """Its taps run backwards through the kernel."""
    end: Index
    """One step past the phase's last tap."""
    step: int

    def kernel_taps(self, taps: Range) -> Range:
        return self.end - taps[1] * self.step, self.end - taps[0] * self.step


class Spread(Sweep):
    __slots__ = ()

    @property
    def phases(self) -> int:
        return self.stride

    @property
    def tap_step(self) -> int:
        return self.stride // math.gcd(self.stride, self.dilation)

    @property
    def input_step(self) -> int:
        return 1

    def start(self, position: Index) -> Index:
        bias = MAX_WINDOW_VALUE  # since `//` takes no negative number
        return (position + self.before + bias * self.stride) // self.stride - bias

    def reach(self, tap: Index) -> Index:
        return -(tap * self.dilation // self.stride)

    def taps(self, position: Index) -> Range:
        phase = self._phase(position)
        return phase.kernel_taps(phase.window.taps(0))

    def segments(self, k: Kernel, outputs: Range, taps: Range) -> Iterator[tuple[Range, Range]]:
        """It takes all the taps."""
        for first in k.range(outputs[0], minimum(outputs[0] + self.stride, outputs[1])):
            phase, members = self._phase(first), (0, ceil_div(outputs[1] - first, self.stride))
            for (start, stop), shared in phase.window.segments(k, members, (0, phase.window.kernel)):
                yield (first + start * self.stride, first + stop * self.stride), phase.kernel_taps(shared)

    def inputs(self, start: Index, stop: Index, taps: Range | None = None) -> Range:
        """It takes all the taps."""
        first = ceil_div(maximum(start + self.before - (self.kernel - 1) * self.dilation, 0), self.stride)
        return minimum(first, self.size), clamp(self.start(stop - 1) + 1, 0, self.size)

    def _phase(self, first: Index) -> _Phase:
        """The phase that begins at an output."""
        step, start = self.tap_step, self.start(first)
        common, residue = self.stride // step, first + self.before - start * self.stride
        lowest = residue // common * pow(self.dilation // common, -1, step) % step
        count = select(residue % common == 0, ceil_div(maximum(self.kernel - lowest, 0), step), 0)
        last = lowest + maximum(count - 1, 0) * step
        window = Sweep(*self)._replace(
            kernel=count,
            stride=1,
            dilation=self.dilation // common,
            before=-(start + self.reach(last)),  # type: ignore[arg-type]
        )
        return _Phase(window, last + step, step)
