"""Fetches the weights that a thread will need next, while it multiplies by those that it has.

Memory gives a core only a few bytes a cycle, so the fetching is spread evenly over all the tiles that use a block.
"""

from collections.abc import Callable
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.memory import CACHE_LINE, Pointer
from lanewise.codegen.types import ADDRESS, I64
from lanewise.codegen.values import Index, Truth, select


class Following(NamedTuple):
    """This slot and the next are where the first two threads start to read the weights of a later step."""

    slot: int
    tasks: int
    threads: int
    """These two are of the step that fetches."""


def next_weights(k: Kernel, own: Pointer, following: Following | None, ends_task: Truth) -> Pointer:
    """`own`, unless this thread is about to finish its run of tasks."""
    if following is None:
        return own
    slot, tasks, threads = following
    first, second = (Pointer(k.parameters[0], I64)[slot + each] for each in (0, 1))
    thread = ((k.task + 1) * threads - 1) // tasks
    is_due = (k.task + 1 == tasks * (thread + 1) // threads) & ends_task
    return own.at(select(is_due, (first + thread * (second - first)).to(ADDRESS), own.address))


class Lookahead:
    """Fetches a block in order, `rate` elements for each step of depth, which come to at most so many `lines`.

    A block may lie in stretches, which are given by their length and their stride.
    """

    def __init__(self, start: Pointer, rate: Index, lines: int, stretches: tuple[Index, Index] | None = None) -> None:
        self._start, self._rate, self._lines, self._stretches = start, rate, lines, stretches
        self._stretch, self._offset = start.k.var(0), start.k.var(0)

    def take(self, steps: Index) -> Callable[[Index], None]:
        """The share of a run. What it gives is called at each step."""
        place, end = self._start + self._offset.value, self._offset.value + steps * self._rate
        if self._stretches:
            length, stride = self._stretches
            is_done = end >= self._stretch.value + length
            self._stretch.value += select(is_done, stride, 0)
            end = select(is_done, self._stretch.value, end)
        self._offset.value = end
        elements = self._lines * CACHE_LINE // place.element.bytes
        return lambda step: (place + step * self._rate).prefetch(elements, level=2)


def lines_per_step(step_bytes: int, rows: int, tile_rows: int) -> int:
    """What `Lookahead` needs. None are worth fetching for a lone tile, which waits on memory in any case."""
    tiles = -(-rows // tile_rows)
    return -(-step_bytes // CACHE_LINE // tiles) if tiles > 1 else 0
