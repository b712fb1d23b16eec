"""Counts the instructions that a plan executes, from qemu's log of every block that it runs."""

import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

from numpy.typing import NDArray

from lanewise.runtime.emulator import Emulator, runner
from lanewise.runtime.plan import Plan
from lanewise.targets import Target

# Not the C library's allocator, whose path depends on the addresses that Linux hands out.
_COUNTED_FUNCTIONS = (b" run_plan\n", b" grow_scratch\n")


@contextmanager
def counted() -> Iterator[list[int]]:
    """Within the block, each emulated call adds its count. Plans must be for one thread, since idle ones spin."""
    counts: list[int] = []
    token = runner.set(lambda *call: counts.append(_run_logged(*call)))
    try:
        yield counts
    finally:
        runner.reset(token)


def _run_logged(target: Target, plan: Plan, arrays: Mapping[int, NDArray[Any]]) -> int:
    reading, writing = os.pipe()
    with open(reading, "rb") as log, ThreadPoolExecutor(1) as reader:
        count = reader.submit(_instructions_in, log)
        count.add_done_callback(lambda _: log.close())  # or, if reading failed, qemu would wait on a full pipe
        try:
            emulator = Emulator(target, ["-d", "in_asm,exec,nochain", "-D", f"/proc/self/fd/{writing}"], [writing])
        finally:
            os.close(writing)
        with closing(emulator):
            emulator.run(plan, arrays)
        return count.result()


def _instructions_in(log: Iterable[bytes]) -> int:
    """qemu lists a block when it translates it, and then names it, with its function, each time that it runs."""
    sizes: dict[bytes, int] = {}
    total, listed, is_inside = 0, 0, False
    for line in log:
        if line.startswith(b"Trace"):
            if listed:
                sizes[line], listed = listed, 0
            if not line.endswith(b"] \n"):  # a kernel has no name, and counts as its caller does
                is_inside = line.endswith(_COUNTED_FUNCTIONS)
            total += sizes[line] * is_inside
        elif line.startswith(b"OBJD-T: "):  # a build with no disassembler for 4-byte instructions lists hex digits
            listed += len(line.split()[1]) // 8
        elif line.startswith(b"0x"):
            listed += line.rstrip()[-1:] != b":"
    return total
