"""Gives each buffer a place in one block of memory, which those with separate lifetimes share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lanewise.codegen.memory import CACHE_LINE
from lanewise.graph.passes.layout import Buffer


def plan_arena(uses: Sequence[Iterable[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """From the buffers that each call uses, their offsets and the whole size.

    Each takes the lowest gap that holds it, which is also the likeliest to be in cache.
    """
    last_use = {buffer: time for time, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int, int]] = []
    size = 0
    for time, buffers in enumerate(uses):
        live = [entry for entry in live if entry[2] >= time]
        for buffer in buffers:
            if buffer in offsets or buffer.slot is not None or buffer.stored:
                continue
            length, start = buffer.size + -buffer.size % CACHE_LINE, 0
            for first, end, _ in sorted(live):
                if first - start >= length:
                    break
                start = max(start, end)
            offsets[buffer], size = start, max(size, start + length)
            live.append((start, start + length, last_use[buffer]))
    return offsets, size
