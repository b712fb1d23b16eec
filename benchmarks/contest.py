"""Checks contestants against the right answer, then times them in turn."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.disturbance import undisturbed
from lanewise.cli.timing import time_alternately
from lanewise.cli.workloads import Workload, relative_error

_PAUSE_SECONDS = 0.015  # idle OpenMP threads spin for about 8 ms on Zen 5
# A woken thread can take a few milliseconds to reach a core of its own. Turns are long enough
# that those calls are the minority, which a turn's median leaves out.
_LEAST_TURN_SECONDS = 0.025
_LEAST_CALLS_IN_TURN = 3


class UnsupportedError(Exception):
    """The peer cannot compute this problem."""


class WrongResultError(Exception):
    pass


class Contestant(NamedTuple):
    name: str
    call: Callable[[], object]  # what is timed
    result: Callable[[], np.ndarray]  # computes, and gives the output in logical axis order

    @classmethod
    def returning_result(cls, name: str, call: Callable[[], np.ndarray]) -> "Contestant":
        return cls(name, call, call)


class Peer:
    """Has one method for each driver that it serves, which lists its ways to compute a workload."""

    name: str
    scope: Callable[[], contextlib.AbstractContextManager] = contextlib.nullcontext

    def contestants(self, workload: Workload, relu: bool = False) -> list[Contestant]:
        return getattr(self, workload.problem.driver)(workload, relu)


def check(contestant: Contestant, expected: np.ndarray, bound: float) -> float:
    error = relative_error(contestant.result(), expected)
    if error > bound:
        raise WrongResultError(f"{contestant.name} is off by {error:.1e} of the largest output")
    return error


def race(contestants: Sequence[Contestant], rounds: int) -> list[float]:
    """Seconds per call, in the contestants' order. They must have run once, as `check` makes them."""
    turn = max(_LEAST_TURN_SECONDS, _LEAST_CALLS_IN_TURN * min(map(_time_once, contestants)))
    calls = {str(index): contestant.call for index, contestant in enumerate(contestants)}
    best = undisturbed(lambda: time_alternately(calls, rounds=rounds, turn_seconds=turn, pause=_PAUSE_SECONDS))
    return list(best.values())


def _time_once(contestant: Contestant) -> float:
    start = time.perf_counter()
    contestant.call()
    return time.perf_counter() - start
