"""The plan that measures the CPU's multiply-add peak."""

from __future__ import annotations

from lanewise.codegen.kernel import View
from lanewise.kernels.peak import Peak, multiply_add_chains
from lanewise.primitives.planner import Planner
from lanewise.runtime.plan import FIRST_INPUT_SLOT, RESULT_SLOT

_STEPS = 10_000
_TASKS_PER_THREAD = 64


def plan_peak(planner: Planner) -> tuple[int, int]:
    """Gives the size that the input and the result need, and the number of multiply-adds."""
    chains, tasks = planner.target.registers - 2, _TASKS_PER_THREAD * planner.threads
    spec = Peak(chains, _STEPS, View(FIRST_INPUT_SLOT, 0, ()), View(RESULT_SLOT, 0, ()))
    planner.add(multiply_add_chains, spec, tasks=tasks, cycles=tasks * chains * _STEPS / 2, description="peak")
    size = tasks * chains * planner.target.lanes
    return size, size * _STEPS
