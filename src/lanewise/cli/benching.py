"""Times a problem, and sets its speed against what this machine can do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.api import machine
from lanewise.cli.checking import Check, check_prepared
from lanewise.cli.problem_strings import Entry
from lanewise.cli.timing import time_alternately
from lanewise.cli.workloads import Workload


class Speed(NamedTuple):
    seconds: float
    unit: str  # "GFLOP/s" or "GB/s"
    rate: float
    share: float  # of the FMA peak, or of a copy's bandwidth


@dataclass(frozen=True)
class Bench:
    check: Check
    layout: str | None
    speed: Speed | None = None  # a wrong result is not timed
    explanation: str | None = None


def bench(entry: Entry, layout: str | None, peak_gflops: float) -> Bench:
    workload, check = Workload(entry.problem, layout or "nchw"), Check(entry)
    check_prepared(check, workload, layout, workload.expected())
    if not check.passed:
        return Bench(check, layout)
    seconds = time_alternately({"lanewise": workload.prepared_call(workload.new_output())})["lanewise"]
    explanation = None if workload.layer is None else workload.layer.explain(workload.arrays[0])
    return Bench(check, layout, _speed(workload, seconds, peak_gflops), explanation)


def _speed(workload: Workload, seconds: float, peak_gflops: float) -> Speed:
    multiply_adds = getattr(workload.problem, "multiply_adds", None)
    if multiply_adds is not None:
        rate = 2 * multiply_adds / seconds / 1e9
        return Speed(seconds, "GFLOP/s", rate, rate / peak_gflops)
    moved = workload.recipe.operands[0].nbytes + workload.recipe.output.nbytes
    rate = moved / seconds / 1e9
    return Speed(seconds, "GB/s", rate, rate / machine.measure_copy_bandwidth(moved // 2) if moved else 0.0)


def total(benches: Sequence[Bench]) -> Speed | None:
    """Of one driver's problems, each run as often as it occurs. There is none if any was left untimed."""
    timed = [(bench.speed, bench.check.entry.repeats) for bench in benches if bench.speed]
    if len(timed) < len(benches):
        return None
    seconds = sum(speed.seconds * repeats for speed, repeats in timed)
    rate = sum(speed.rate * speed.seconds * repeats for speed, repeats in timed) / seconds
    share = sum(speed.share * speed.seconds * repeats for speed, repeats in timed) / seconds
    return Speed(seconds, timed[0][0].unit, rate, share)


def by_driver(benches: Sequence[Bench]) -> dict[str, list[Bench]]:
    groups: dict[str, list[Bench]] = {}
    for bench in benches:
        groups.setdefault(bench.check.entry.problem.driver, []).append(bench)
    return groups
