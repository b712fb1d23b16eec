"""Checks contestants against the right answer, then times them in turn."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.disturbance import undisturbed
from benchmarks.errors import UnsupportedError as UnsupportedError
from lanewise.cli.data import relative_error
from lanewise.cli.timing import time_alternately
from lanewise.cli.workloads import Workload
from lanewise.core.recurrence import RecurrentProblem

_PAUSE_SECONDS = 0.015  # idle OpenMP threads spin for about 8 ms on Zen 5
_LEAST_CALLS_IN_TURN = 3


class Pace(NamedTuple):
    """A woken thread can take a few milliseconds to reach a core of its own.

    Turns are long enough that those calls are the minority, which a turn's median leaves out.
    """

    rounds: int = 4  # with none, results are checked and not timed
    turn_seconds: float = 0.025


QUICK = Pace(2, 0.012)


class WrongResultError(Exception):
    pass


class Contestant(NamedTuple):
    name: str
    call: Callable[[], object]  # what is timed
    result: Callable[[], np.ndarray]  # computes, and gives the output in logical axis order
    part: slice = slice(None)  # of the whole answer, that `result` gives

    @classmethod
    def returning_result(cls, name: str, call: Callable[[], np.ndarray]) -> Contestant:
        return cls(name, call, call)

    @classmethod
    def filling(cls, name: str, call: Callable[[], object], out: np.ndarray) -> Contestant:
        def result() -> np.ndarray:
            call()
            return out

        return cls(name, call, result)

    def without_state(self, problem: RecurrentProblem) -> Contestant:
        """For one whose result is a recurrent network's outputs alone."""
        outputs = slice(problem.steps * problem.batch * problem.network.y_size)
        return self._replace(result=lambda: self.result().ravel(), part=outputs)


class Peer:
    """Has one method for each driver that it serves, which lists its ways to compute a workload."""

    name: str
    scope: Callable[[], contextlib.AbstractContextManager] = contextlib.nullcontext

    def contestants(self, workload: Workload) -> list[Contestant]:
        if not hasattr(self, driver := workload.problem.driver):
            raise UnsupportedError(f"{self.name} has no adapter for {driver}")
        return getattr(self, driver)(workload)


class Faster(Peer):
    """Several peers as one. A problem that only some of them can compute is set against those."""

    def __init__(self, *peers: Peer) -> None:
        self.peers, self.name = peers, f"the faster of {' and '.join(peer.name for peer in peers)}"

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for peer in self.peers:
                stack.enter_context(peer.scope())
            yield

    def contestants(self, workload: Workload) -> list[Contestant]:
        found, refusals = [], []
        for peer in self.peers:
            try:
                found += [each._replace(name=f"{peer.name}, {each.name}") for each in peer.contestants(workload)]
            except UnsupportedError as refusal:
                refusals.append(str(refusal))
        if not found:
            raise UnsupportedError("; ".join(refusals))
        return found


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
