"""Gives each buffer a place in one block of memory, which those with separate lifetimes share."""

from collections.abc import Iterable, Sequence

from lanewise.codegen.kernel import carve
from lanewise.codegen.memory import CACHE_LINE
from lanewise.graph.passes.layout import Buffer


def plan_arena(uses: Sequence[Iterable[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """From the buffers that each call uses, their offsets and the whole size.

    From the largest down, each takes the middle of the first room that is free for all its life. Early tasks write
    the start of a buffer and late ones its end, so a thread mostly reuses lines that no other thread's cache holds.
    """
    first_use: dict[Buffer, int] = {}
    lives: dict[Buffer, int] = {}  # a bit for each call
    for time, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer.slot is None and not buffer.stored:
                lives[buffer] = (2 << time) - (1 << first_use.setdefault(buffer, time))
    sizes: list[int] = []
    bookings: list[int] = []
    rooms: dict[Buffer, int] = {}
    for buffer in sorted(lives, key=lambda each: -each.size):
        life = lives[buffer]
        room = rooms[buffer] = next((n for n, booked in enumerate(bookings) if not booked & life), len(sizes))
        if room == len(sizes):
            sizes.append(buffer.size)
            bookings.append(0)
        bookings[room] |= life
    *starts, size = carve(sizes)
    return {
        buffer: starts[room] + (sizes[room] - buffer.size) // (2 * CACHE_LINE) * CACHE_LINE
        for buffer, room in rooms.items()
    }, size
