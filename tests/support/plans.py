"""Plans calls for any target, without compiling or running them."""

import contextvars
import dataclasses
from unittest import mock

from lanewise.api import packing, settings
from lanewise.runtime import emulator
from support.arrays import dense, zeros


def plans_of(function, target, threads=2, with_packings=False):
    """The plan of each call that a function makes. The plans that pack a layer's constants are for this CPU."""
    plans = []

    def skip_packing(plan, *_, **__):
        plans.extend([plan] * with_packings)
        return lambda *_: None

    def skip_running(_, plan, arrays):
        plans.append(plan)
        for slot in plan.further_results & set(arrays):
            arrays[slot][...] = 0

    def record():
        emulator.runner.set(skip_running)
        function()

    # Under a name that this CPU does not know, every call goes to the emulator's runner.
    foreign = dataclasses.replace(target, name=f"planned {target.name}")
    with (
        settings._within(target=foreign, threads=threads),
        mock.patch.object(packing, "bind", skip_packing),
        mock.patch.object(emulator, "aligned_zeros", lambda size: zeros(dense(size, dtype="u1"), "start")),
    ):
        contextvars.copy_context().run(record)
    return plans


def steps_of(function, target, **details):
    return [step for plan in plans_of(function, target, **details) for step in plan.steps]
