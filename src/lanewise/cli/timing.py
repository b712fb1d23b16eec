"""Times calls on a machine that other work may disturb."""

import math
import statistics
import time
from collections.abc import Callable, Mapping

_LEAST_SAMPLE_SECONDS = 50e-6  # long enough to hide the cost of reading the clock


def time_alternately(
    contestants: Mapping[str, Callable[[], object]],
    *,
    rounds: int = 5,
    turn_seconds: float = 0.02,
    pause: float = 0.0,
) -> dict[str, float]:
    """Seconds per call for each contestant: the median of its best turn.

    The median drops a turn's cold first calls and interruptions; taking the best turn drops slow spells.
    `pause` comes before each turn, to let the last contestant's threads stop spinning.
    """
    for call in contestants.values():
        call()  # compiles, and touches every page
    best = dict.fromkeys(contestants, math.inf)
    order = list(contestants)
    for _ in range(rounds):
        for name in order:
            time.sleep(pause)
            best[name] = min(best[name], _time_turn(contestants[name], turn_seconds))
        order = order[1:] + order[:1]
    return best


def _time_turn(call: Callable[[], object], seconds: float) -> float:
    samples: list[float] = []
    calls = 1
    deadline = time.perf_counter() + seconds
    while not samples or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        elapsed = time.perf_counter() - start
        samples.append(elapsed / calls)
        if elapsed < _LEAST_SAMPLE_SECONDS:
            calls *= 2
    return statistics.median(samples)
