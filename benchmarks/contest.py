"""Checks contestants against the right answer, then times them in turn."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.disturbance import undisturbed
from lanewise.cli.data import relative_error
from lanewise.cli.timing import time_alternately
from lanewise.cli.workloads import Workload

_PAUSE_SECONDS = 0.015  # idle OpenMP threads spin for about 8 ms on Zen 5
_LEAST_CALLS_IN_TURN = 3


class Pace(NamedTuple):
    """A woken thread can take a few milliseconds to reach a core of its own.

    Turns are long enough that those calls are the minority, which a turn's median leaves out.
    """

    rounds: int = 4  # with none, results are checked and not timed
    turn_seconds: float = 0.025


QUICK = Pace(2, 0.012)


class UnsupportedError(Exception):
    """The peer cannot compute this problem."""


class WrongResultError(Exception):
    pass


class Contestant(NamedTuple):
    name: str
    call: Callable[[], object]  # what is timed
    result: Callable[[], np.ndarray]  # computes, and gives the output in logical axis order
    part: slice = slice(None)  # of the whole answer, that `result` gives

    @classmethod
    def returning_result(cls, name: str, call: Callable[[], np.ndarray]) -> "Contestant":
        return cls(name, call, call)

    @classmethod
    def filling(cls, name: str, call: Callable[[], object], out: np.ndarray) -> "Contestant":
        def result() -> np.ndarray:
            call()
            return out

        return cls(name, call, result)


class Peer:
    """Has one method for each driver that it serves, which lists its ways to compute a workload."""

    name: str
    scope: Callable[[], contextlib.AbstractContextManager] = contextlib.nullcontext

    def contestants(self, workload: Workload) -> list[Contestant]:
        return getattr(self, workload.problem.driver)(workload)


def check(contestant: Contestant, expected: np.ndarray, bound: float) -> float:
    error = relative_error(contestant.result(), expected[contestant.part])
    if error > bound:
        raise WrongResultError(f"{contestant.name} is off by {error:.1e} of the largest output")
    return error


def race(contestants: Sequence[Contestant], pace: Pace) -> list[float]:
    """Seconds per call, in the contestants' order. They must have run once, as `check` makes them."""
    turn = max(pace.turn_seconds, _LEAST_CALLS_IN_TURN * min(map(time_once, contestants)))
    calls = {str(index): contestant.call for index, contestant in enumerate(contestants)}
    best = undisturbed(lambda: time_alternately(calls, rounds=pace.rounds, turn_seconds=turn, pause=_PAUSE_SECONDS))
    return list(best.values())


def time_once(contestant: Contestant) -> float:
    start = time.perf_counter()
    contestant.call()
    return time.perf_counter() - start
