"""A list of memory that a kernel will read next, which it prefetches a little at a time between its tiles."""

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.memory import CACHE_LINE, Pointer
from lanewise.codegen.types import ADDRESS, I8, I64
from lanewise.codegen.values import Index, ceil_div, maximum, minimum, select
from lanewise.kernels.boxes import Pixels

_PIECE = 4 * CACHE_LINE
_MOST_PIECES = 4096
LIST_BYTES = 8 * (_MOST_PIECES + 3)
_DONE, _COUNT, _RATE = range(3)


class FetchList:
    def __init__(self, k: Kernel, memory: Pointer) -> None:
        self._k, self._state, self._pieces = k, memory.of(I64), memory.of(ADDRESS) + 3

    def clear(self) -> None:
        self._state[_DONE] = self._state[_COUNT] = self._state[_RATE] = 0

    def add(self, pixels: Pixels) -> None:
        k, (start, stride, rows, columns, step) = self._k, pixels.matrix
        if not k.target.prefetch or not isinstance(step, int):  # no cache line would serve two elements
            return
        length, is_dense = columns * step * start.element.bytes, stride == columns * step
        count = k.var(self._state[_COUNT])
        for row in k.range(select(is_dense, 1, rows)):
            first = (start + row * stride).of(I8)
            for offset in k.range(0, select(is_dense, rows * length, length), _PIECE):
                self._pieces[count.value] = (first + offset).address
                count.value = minimum(count.value + 1, _MOST_PIECES - 1)
        self._state[_COUNT] = count.value

    def spread_over(self, turns: Index) -> None:
        self._state[_RATE] = ceil_div(self._state[_COUNT], maximum(turns, 1))

    def take_turn(self) -> None:
        done = self._state[_DONE]
        self._state[_DONE] = stop = minimum(done + self._state[_RATE], self._state[_COUNT])
        for piece in self._k.range(done, stop):
            Pointer(self._pieces[piece], I8).prefetch(_PIECE, level=2)
