"""Results as JSON."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import click

from lanewise.cli.benching import NOT_A_TIME, Bench, Cost, Count, Speed, by_driver, total
from lanewise.cli.checking import Check
from lanewise.core.problems import flags_of

Record = dict[str, Any]


def show(record: Mapping[str, Any]) -> None:
    click.echo(json.dumps(record, indent=2, allow_nan=False, default=str))


def show_checks(machine: Mapping[str, Any], checks: Sequence[Check], left_out: int) -> None:
    results, passed = [_check(check) for check in checks], all(check.passed for check in checks)
    show({"machine": machine, "passed": passed, "left_out": left_out, "results": results})


def show_benches(machine: Mapping[str, Any], benches: Sequence[Bench]) -> None:
    def figures(cost: Cost | None) -> Record:
        return cost._asdict() if cost else dict.fromkeys((Count if machine["emulated"] else Speed)._fields)

    results = [
        {**_check(bench.check), "layout": bench.layout, **figures(bench.cost), "explain": bench.explanation}
        for bench in benches
    ]
    totals = {driver: figures(total(group)) for driver, group in by_driver(benches).items()}
    passed = all(bench.check.passed for bench in benches)
    note = {"note": NOT_A_TIME} if machine["emulated"] else {}
    show({"machine": machine, **note, "passed": passed, "results": results, "totals": totals})


def _check(check: Check) -> Record:
    problem = check.entry.problem
    return {
        "driver": problem.driver,
        "problem": str(problem),
        **flags_of(problem, check.entry.types),
        "name": check.entry.name,
        "repeats": check.entry.repeats,
        "passed": check.passed,
        "bound": check.bound,
        # JSON has no infinity.
        "errors": {way: error if math.isfinite(error) else None for way, error in check.errors.items()},
        "faults": check.faults,
    }
