"""Runs a suite: each layer on lanewise and on the peer, then the geometric means."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

import lanewise as lw
from benchmarks.contest import Contestant, Faster, Pace, Peer, UnsupportedError, WrongResultError, check
from benchmarks.layer_lists import Layer
from benchmarks.limits import share_of_limit
from benchmarks.onednn.peer import OneDNN
from benchmarks.report import Report
from benchmarks.scoreboard import Heat, Scoreboard
from benchmarks.suites import Suite
from lanewise.cli.data import Stored, Tensor
from lanewise.cli.problem_strings import variant
from lanewise.cli.workloads import Workload
from lanewise.core.dtypes import UINT8
from lanewise.core.problems import ALL_FLOAT32, Problem, Types, has_layout, has_weights

_PEER_ERROR_BOUNDS = {32: 1e-4, 16: 3e-2}  # enough to show that it solves the same problem
_NUMPY_MISALIGNMENT = 16  # bytes
_last_expected: dict[object, np.ndarray] = {}


class Case(NamedTuple):
    problem: Problem
    layout: str
    types: Types
    family: str  # cases that share a geometric mean
    label: str
    repeats: int


def cases_of(suite: Suite, layers: Iterable[Layer]) -> Iterator[Case]:
    for problem, text, repeats in layers:
        for layout in suite.layouts if has_layout(problem) else suite.layouts[:1]:
            for dtype, group_size in suite.types:
                words = (
                    problem.driver,
                    has_layout(problem) and layout,
                    dtype != "f32" and dtype,
                    group_size and f"g{group_size}",
                )
                family, types = " ".join(filter(None, words)), Types.read(dtype, has_weights(problem), group_size)
                label = " ".join(filter(None, (family, variant(problem), text)))
                yield Case(problem, layout, types, family, label, repeats)


def run(suite: Suite, cases: Sequence[Case], report: Report, pace: Pace, unaligned: bool) -> None:
    peer = _start_peer(suite)
    with peer.scope(), lw.target(suite.target) if suite.target else contextlib.nullcontext():
        report.heading(peer.name)
        scoreboard = Scoreboard(report, pace)
        (scoreboard.rank if suite.ranks else scoreboard.run)(cases, partial(_heat, suite, peer, unaligned))


class _OurFloat32(Peer):
    name = "lanewise in f32"


def _start_peer(suite: Suite) -> Peer:
    if suite.peer == "f32":
        return _OurFloat32()
    threads, peers = lw.get_num_threads(), []
    if suite.peer != "pytorch":
        peers.append(OneDNN(threads, suite.target, free_layouts=suite.peer != "plain"))
    if suite.peer in ("pytorch", "faster"):
        from benchmarks.pytorch import PyTorch  # takes seconds to import

        peers.append(PyTorch(threads))
    return Faster(*peers) if len(peers) > 1 else peers[0]


def _heat(suite: Suite, peer: Peer, unaligned: bool, case: Case) -> Heat:
    one_call = suite.peer == "pytorch"
    relu = suite.peer not in ("pytorch", "faster") and case.problem.driver in ("conv", "ip")
    workload = Workload(case.problem, case.layout, types=case.types, relu=relu)
    expected = expected_of(workload)
    if suite.peer == "f32":
        plain = Workload(case.problem, case.layout, types=ALL_FLOAT32, relu=relu)
        theirs = [checked_call(plain, plain.expected(), one_call, unaligned)._replace(name="f32")]
    else:
        theirs = right_ones(peer.contestants(workload), workload, expected)
    return Heat(checked_call(workload, expected, one_call, unaligned), theirs, partial(share_of_limit, workload))


def right_ones(theirs: Sequence[Contestant], workload: Workload, expected: np.ndarray) -> Sequence[Contestant]:
    """A peer can be wrong: without VNNI, oneDNN's int8 sums saturate."""
    right, faults = [], []
    for contestant in theirs:
        try:
            check(contestant, expected, peer_bound(workload))
            right.append(contestant)
        except WrongResultError as fault:
            faults.append(str(fault))
    if not right:
        raise UnsupportedError("; ".join(faults))
    return right


def peer_bound(workload: Workload) -> float:
    """Peers round 16-bit parameters and partial results, which we keep in float32."""
    return max(_PEER_ERROR_BOUNDS.get(workload.types.source.bits, _PEER_ERROR_BOUNDS[32]), workload.recipe.bound)


def expected_of(workload: Workload) -> np.ndarray:
    """A problem's layouts come one after the other, and have the same answer."""
    key = workload.problem, workload.types, workload.relu
    if key not in _last_expected:
        _last_expected.clear()
        _last_expected[key] = workload.expected()
    return _last_expected[key]


def checked_call(workload: Workload, expected: np.ndarray, one_call: bool, unaligned: bool = False) -> Contestant:
    out = workload.new_output()
    if unaligned:
        workload.arrays, out = tuple(map(_off_cache_line, workload.arrays)), _off_cache_line(out)
    if one_call:
        call, out = workload.function_call(), None
    else:
        call = workload.prepared_call(out)
    ours = Contestant("lanewise", call, partial(workload.result_of, call, out))
    check(ours, expected, workload.recipe.bound)
    return ours


def _off_cache_line(array: Stored) -> Stored:
    if isinstance(array, lw.Blocked):
        return lw.Blocked(_off_cache_line(array.data), array.shape, array.layout)
    buffer = Tensor((array.nbytes + _NUMPY_MISALIGNMENT,), dtype=UINT8).empty()[_NUMPY_MISALIGNMENT:]
    copy = np.ndarray(array.shape, array.dtype, buffer, strides=array.strides)
    copy[...] = array
    return copy
