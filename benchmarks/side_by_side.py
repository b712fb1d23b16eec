"""Runs a suite: each layer on lanewise and on the peer, then the geometric means."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

import lanewise as lw
from benchmarks.contest import Contestant, Peer, UnsupportedError, WrongResultError, check, race
from benchmarks.disturbance import BusyMachineError
from benchmarks.layer_lists import Layer
from benchmarks.limits import share_of_limit
from benchmarks.onednn.peer import OneDNN
from benchmarks.report import Report, microseconds
from benchmarks.suites import Suite
from lanewise.cli.workloads import Stored, Tensor, Workload
from lanewise.core.problems import Problem

_PEER_ERROR_BOUND = 1e-4  # enough to show that it solves the same problem
_NUMPY_MISALIGNMENT = 4  # elements


class Case(NamedTuple):
    problem: Problem
    layout: str
    family: str  # cases that share a geometric mean
    label: str


def cases_of(suite: Suite, layers: Iterable[Layer]) -> Iterator[Case]:
    for problem, text in layers:
        has_layout = problem.driver in ("conv", "pool")
        for layout in suite.layouts if has_layout else suite.layouts[:1]:
            family = f"{problem.driver} {layout}" if has_layout else problem.driver
            yield Case(problem, layout, family, f"{family} {_variant(problem)}{text}")


def _variant(problem: Problem) -> str:
    """What a problem string leaves out."""
    if problem.driver == "reorder":
        return f"{problem.source}>{problem.destination} "
    return f"{problem.kind} " if problem.driver == "pool" else ""


def run(suite: Suite, cases: Sequence[Case], report: Report, rounds: int, unaligned: bool) -> None:
    peer = _start_peer(suite)
    width = max(len(case.label) for case in cases)
    speedups: dict[Case, float] = {}
    with peer.scope(), lw.target(suite.target) if suite.target else contextlib.nullcontext():
        report.heading(peer.name)
        report.columns(f"{'':{width}} {'lanewise':>13} {'peer':>13} speedup  our share  peer's form")
        for case in cases:
            workload = Workload(case.problem, case.layout)
            try:
                contestants = _checked_contestants(suite, peer, workload, unaligned)
                ours, *others = race(contestants, rounds)
                share, limit = share_of_limit(workload, ours)
            except WrongResultError as error:
                report.failure(case.label, error)
                continue
            except (UnsupportedError, BusyMachineError) as error:
                report.line("skip", f"{case.label}  skipped: {error}", problem=case.label, reason=str(error))
                continue
            theirs, form = min(zip(others, (contestant.name for contestant in contestants[1:]), strict=True))
            speedups[case] = theirs / ours
            report.line(
                "layer",
                f"{case.label:{width}} {microseconds(ours)} {microseconds(theirs)} {speedups[case]:6.2f}x "
                f"{share:5.0%} {limit}  {form}",
                problem=case.label,
                seconds=ours,
                peer_seconds=theirs,
                speedup=speedups[case],
                share=share,
                limit=limit,
                peer_form=form,
            )
    _summarise(speedups, report)
    if left_out := len(cases) - len(speedups):
        report.line("left out", f"{left_out} of {len(cases)} were not timed, and are in no mean", layers=left_out)


def _start_peer(suite: Suite) -> Peer:
    if suite.peer == "pytorch":
        from benchmarks.pytorch import PyTorch  # takes seconds to import

        return PyTorch(lw.get_num_threads())
    return OneDNN(lw.get_num_threads(), suite.target, free_layouts=suite.peer == "best")


def _checked_contestants(suite: Suite, peer: Peer, workload: Workload, unaligned: bool) -> list[Contestant]:
    """Ours, then the peer's."""
    one_call = suite.peer == "pytorch"
    relu = not one_call and workload.problem.driver in ("conv", "ip")
    theirs = peer.contestants(workload, relu)
    expected, out = workload.expected(), workload.new_output()
    if relu:
        expected = np.maximum(expected, 0)
        workload.recipe = replace(workload.recipe, options={**workload.recipe.options, "post": lw.relu})
    if unaligned:
        workload.arrays, out = tuple(map(_off_cache_line, workload.arrays)), _off_cache_line(out)
    call = workload.function_call() if one_call else workload.prepared_call(out)
    ours = Contestant.returning_result("lanewise", call)

    check(ours, expected, workload.recipe.bound)
    for contestant in theirs:
        check(contestant, expected, _PEER_ERROR_BOUND)
    return [ours, *theirs]


def _off_cache_line(array: Stored) -> Stored:
    if isinstance(array, lw.Blocked):
        return lw.Blocked(_off_cache_line(array.data), array.shape, array.layout)
    buffer = Tensor((array.size + _NUMPY_MISALIGNMENT,)).empty()[_NUMPY_MISALIGNMENT:]
    copy = np.ndarray(array.shape, array.dtype, buffer, strides=array.strides)
    copy[...] = array
    return copy


def _summarise(speedups: dict[Case, float], report: Report) -> None:
    groups = defaultdict(list)
    for case in speedups:
        groups[case.family].append(case)
    if len(groups) > 1:
        groups["all"] = list(speedups)
    for name, cases in groups.items():
        mean, worst = geometric_mean(speedups[case] for case in cases), min(cases, key=speedups.get)
        report.line(
            "summary",
            f"{name}: geometric mean {mean:.2f}x over {len(cases)}; worst {speedups[worst]:.2f}x, {worst.label}",
            family=name,
            layers=len(cases),
            geometric_mean=mean,
            worst_speedup=speedups[worst],
            worst_problem=worst.label,
        )
