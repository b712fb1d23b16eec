"""Refuses measurements taken while other work held a core.

OpenMP threads wait for each other, so one busy core can slow the peer a hundredfold, and us only twofold.
"""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

_ATTEMPTS = 3
_MOST_WAITING = 0.25  # of the elapsed time; a quiet machine gives under 0.05


class BusyMachineError(Exception):
    pass


def undisturbed[Result](measure: Callable[[], Result]) -> Result:
    for _ in range(_ATTEMPTS):
        start, waited = time.perf_counter(), _seconds_waited_for_a_core()
        result = measure()
        if _seconds_waited_for_a_core() - waited < _MOST_WAITING * (time.perf_counter() - start):
            return result
    raise BusyMachineError("threads kept waiting for a core; stop other work or lower --threads")


def _seconds_waited_for_a_core() -> float:
    nanoseconds = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):  # the thread has ended
            nanoseconds += int(path.read_text().split()[1])
    return nanoseconds / 1e9
