"""Conversions between element types, in cache and out.

The data repeats with a short period, so that hundreds of megabytes are quick to make and to check in full.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

import lanewise as lw
from benchmarks.contest import Contestant, Faster, Pace, Peer, WrongResultError, check, time_once
from benchmarks.limits import share_of_copy
from benchmarks.onednn.peer import OneDNN
from benchmarks.report import Report
from benchmarks.scoreboard import Heat, Scoreboard
from lanewise.api.arrays import numpy_dtype
from lanewise.cli.data import Tensor, converted
from lanewise.cli.workloads import recipe_for
from lanewise.core.dtypes import FLOAT32, UINT8, DType
from lanewise.core.problems import TYPES, ReorderProblem, Types

_PERIOD = 16381  # a prime, so that no block of a kernel lines up with it
_GROUPS = {"16-bit": ("bf16", "f16"), "8-bit": ("s8", "f8_e4m3", "f8_e5m2")}
_IN_CACHE_ELEMENTS = {False: (128 * 28 * 28, 256 * 56 * 56), True: (197 * 768, 96 * 75 * 75)}  # by --held-out
_OUT_OF_CACHE_BYTES = {False: 256 << 20, True: 300_000_000}  # read plus written
_HOPELESS = 20  # times slower than the other peer on one period; a call out of cache would take seconds


class Case(NamedTuple):
    types: Types
    elements: int
    family: str
    label: str
    repeats: int = 1

    @property
    def moved(self) -> int:
        return self.elements * (self.types.source.itemsize + self.types.destination.itemsize)


def main_cases(held_out: bool) -> Iterator[Case]:
    for group, names in _GROUPS.items():
        for name in names:
            for pair in (("f32", name), (name, "f32")):
                for elements in _IN_CACHE_ELEMENTS[held_out]:
                    yield _case(pair, elements, f"{group}, in cache")
                yield _case(pair, _out_of_cache(pair, held_out), f"{group}, out of cache")


def every_pair(held_out: bool) -> Iterator[Case]:
    return (_case(pair, _out_of_cache(pair, held_out), "out of cache") for pair in itertools.permutations(TYPES, 2))


def _out_of_cache(pair: Sequence[str], held_out: bool) -> int:
    return _OUT_OF_CACHE_BYTES[held_out] // sum(TYPES[name].itemsize for name in pair)


def _case(pair: Sequence[str], elements: int, family: str) -> Case:
    text = ":".join(pair)
    return Case(Types.read(text, has_weights=False), elements, family, f"{text} {elements}, {family}")


def run_against_peers(cases: Sequence[Case], report: Report, pace: Pace) -> None:
    from benchmarks.pytorch import PyTorch  # takes seconds to import

    peers = OneDNN(lw.get_num_threads(), None, free_layouts=False), PyTorch(lw.get_num_threads())
    report.heading(Faster(*peers).name)
    Scoreboard(report, pace).run(cases, functools.partial(_heat, peers))


def run_against_copy(cases: Sequence[Case], report: Report, pace: Pace) -> None:
    report.heading("a copy that reads and writes as many bytes")
    Scoreboard(report, pace).run(cases, functools.partial(_heat, ()))


def _heat(peers: Sequence[Peer], case: Case) -> Heat:
    source, _, destination, _ = case.types
    recipe = recipe_for(ReorderProblem((_PERIOD,), "a", "a"), types=case.types)
    period = recipe.operands[0].random(np.random.default_rng(0))
    expected = converted(period, destination)
    x, y = _memory(0, case.elements, source), _memory(1, case.elements, destination)
    _repeat(period, x)

    ours = Contestant.filling("lanewise", functools.partial(lw.reorder, x, y.dtype, out=y), y)
    theirs = [peer.conversion(x, y) for peer in _serious(peers, period, np.empty_like(expected))]
    for contestant in (ours, *theirs):
        y.view(np.uint8).fill(1)
        _check(contestant, expected)
    if not peers:
        # From and to the same memory, since where pages lie affects their speed.
        copy_from, copy_to = (_memory(index, case.moved // 8, FLOAT32) for index in range(2))
        theirs = [Contestant.filling("copy", functools.partial(lw.reorder, copy_from, out=copy_to), copy_to)]
    return Heat(ours, theirs, functools.partial(share_of_copy, case.moved) if peers else None)


def _serious(peers: Sequence[Peer], x: np.ndarray, y: np.ndarray) -> list[Peer]:
    seconds = [min(map(time_once, [peer.conversion(x, y)] * 3)) for peer in peers]
    return [peer for peer, own in zip(peers, seconds, strict=True) if own < _HOPELESS * min(seconds)]


@functools.cache
def _arena(index: int) -> np.ndarray:
    """Shared by all cases, since fresh pages would cost more than the timing does."""
    arena = Tensor((max(_OUT_OF_CACHE_BYTES.values()),), dtype=UINT8).empty()
    arena.fill(1)
    return arena


def _memory(index: int, elements: int, dtype: DType) -> np.ndarray:
    return _arena(index)[: elements * dtype.itemsize].view(numpy_dtype(dtype))


def _periods(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of each whole period, and those of the rest."""
    data, length = array.view(np.uint8), _PERIOD * array.itemsize
    whole = len(data) - len(data) % length
    return data[:whole].reshape(-1, length), data[whole:]


def _repeat(period: np.ndarray, array: np.ndarray) -> None:
    rows, rest = _periods(array)
    rows[...] = period.view(np.uint8)
    rest[...] = rows[0, : len(rest)]


def _check(contestant: Contestant, expected: np.ndarray) -> None:
    result = contestant.result()
    check(contestant._replace(result=lambda: result[:_PERIOD]), expected, 0)
    rows, rest = _periods(result)
    first = rows[0].tobytes()
    if not all(first.startswith(row) for row in (*rows, rest)):
        raise WrongResultError(f"{contestant.name} gives different results for equal values")
