"""Times a problem against what this machine can do or, on an emulated target, counts its instructions."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.api import machine, settings
from lanewise.api.counting import count_instructions
from lanewise.cli.checking import Check, check_prepared
from lanewise.cli.problem_strings import Entry
from lanewise.cli.timing import time_alternately
from lanewise.cli.workloads import Workload
from lanewise.core.dtypes import DType

NOT_A_TIME = "Instructions counted under emulation, over a whole call on one thread. A count is not a time."


class Speed(NamedTuple):
    seconds: float
    unit: str  # "GFLOP/s", "GOP/s" or "GB/s"
    rate: float
    share: float  # of the FMA peak, or of a copy's bandwidth


class Count(NamedTuple):
    instructions: int
    item: str  # "multiply-add" or "output"
    items: int
    instructions_per_item: float | None  # an empty problem has none

    @classmethod
    def of(cls, instructions: int, item: str, items: int) -> Count:
        return cls(instructions, item, items, instructions / items if items else None)


Cost = Speed | Count


@dataclass(frozen=True)
class Bench:
    check: Check
    layout: str | None
    cost: Cost | None = None  # a wrong result is not measured
    explanation: str | None = None


def bench(entry: Entry, layout: str | None, peak_gflops: float | None) -> Bench:
    """An emulated target has no peak."""
    workload, check = Workload(entry.problem, layout or "nchw", types=entry.types), Check(entry)
    check_prepared(check, workload, layout, workload.expected())
    if not check.passed:
        return Bench(check, layout)
    cost = _count(workload) if peak_gflops is None else _speed(workload, peak_gflops)
    with settings.threads(1) if isinstance(cost, Count) else nullcontext():  # the plan that was measured
        explanation = None if workload.layer is None else workload.layer.explain(workload.arguments[0])
    return Bench(check, layout, cost, explanation)


def unit_of(factors: DType) -> str:
    return "GFLOP/s" if factors.kind == "float" else "GOP/s"


def _speed(workload: Workload, peak_gflops: float) -> Speed:
    seconds = time_alternately({"lanewise": workload.prepared_call(workload.new_output())})["lanewise"]
    multiply_adds = getattr(workload.problem, "multiply_adds", None)
    if multiply_adds is not None:
        rate = 2 * multiply_adds / seconds / 1e9
        return Speed(seconds, unit_of(workload.types.source), rate, rate / peak_gflops)
    moved = workload.recipe.moved_bytes
    rate = moved / seconds / 1e9
    return Speed(seconds, "GB/s", rate, rate / machine.measure_copy_bandwidth(moved // 2) if moved else 0.0)


def _count(workload: Workload) -> Count:
    instructions = count_instructions(workload.prepared_call(workload.new_output()))
    multiply_adds = getattr(workload.problem, "multiply_adds", None)
    if multiply_adds is not None:
        return Count.of(instructions, "multiply-add", multiply_adds)
    return Count.of(instructions, "output", math.prod(workload.recipe.output.shape))


def total(benches: Sequence[Bench]) -> Cost | None:
    """Of one driver's problems, each run as often as it occurs. There is none if any was left unmeasured."""
    costs = [(bench.cost, bench.check.entry.repeats) for bench in benches]
    timed = [(cost, repeats) for cost, repeats in costs if isinstance(cost, Speed)]
    counted = [(cost, repeats) for cost, repeats in costs if isinstance(cost, Count)]
    if len(timed) + len(counted) < len(benches):
        return None
    return _total_count(counted) if counted else _total_speed(timed)


def _total_speed(timed: Sequence[tuple[Speed, int]]) -> Speed:
    seconds = sum(speed.seconds * repeats for speed, repeats in timed)
    rate = sum(speed.rate * speed.seconds * repeats for speed, repeats in timed) / seconds
    share = sum(speed.share * speed.seconds * repeats for speed, repeats in timed) / seconds
    return Speed(seconds, timed[0][0].unit, rate, share)


def _total_count(counted: Sequence[tuple[Count, int]]) -> Count:
    instructions = sum(count.instructions * repeats for count, repeats in counted)
    return Count.of(instructions, counted[0][0].item, sum(count.items * repeats for count, repeats in counted))


def by_driver(benches: Sequence[Bench]) -> dict[str, list[Bench]]:
    groups: dict[str, list[Bench]] = {}
    for bench in benches:
        groups.setdefault(bench.check.entry.problem.driver, []).append(bench)
    return groups
