"""Plans each call as if it stood alone, and joins their steps into one plan."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise.api.arrays import Array, numpy_dtype
from lanewise.api.packing import used_constants
from lanewise.api.preparation import Prepared, Recipe, prepare
from lanewise.api.settings import Settings
from lanewise.graph.constants import shared
from lanewise.graph.passes.arena import plan_arena
from lanewise.graph.passes.layout import Buffer, Call, Location
from lanewise.runtime.memory import ArrayForm
from lanewise.runtime.plan import FIRST_INPUT_SLOT, WORKSPACE_SLOT, Place, Plan, Step


class Planned(NamedTuple):
    name: str
    prepared: Prepared


class Lowered(NamedTuple):
    plan: Plan
    constants: list[Array]
    calls: list[Planned]
    """In the order of their steps."""


@functools.lru_cache(maxsize=4096)
def _prepared(
    kind: type, recipe: Recipe, settings: Settings, out: ArrayForm, forms: tuple[ArrayForm, ...], constants: int
) -> Prepared:
    """Most layers of a model are like another. `kind` is only a key, since operators are tuples."""
    return prepare(recipe, settings, out, forms, constants, in_graph=True)


def _prepare(call: Call, settings: Settings) -> Prepared:
    recipe, forms = call.fused.recipe, tuple([array.form for array in call.arrays])
    out = call.result.form._replace(dtype=numpy_dtype(recipe.dtype)) if recipe.dtype else call.result.form
    return _prepared(type(recipe.operator), recipe, settings, out, forms, call.fused.constants)


def _loader(locations: Sequence[Location]) -> Callable[[int], Array]:
    """What it gives starts at the constant's first element."""

    def load(index: int) -> Array:
        stored = locations[index].buffer.stored
        assert stored
        whole = shared.get(stored.key)
        if whole is None:
            whole = shared[stored.key] = stored.load()
        return locations[index].form.within(whole, locations[index].offset)

    return load


def lower(calls: Sequence[Call], settings: Settings, first_constant: int, further_results: range) -> Lowered:
    planned = [Planned(call.fused.name, _prepare(call, settings)) for call in calls]
    workspaces = [Buffer(each.prepared.plan.workspace_bytes) for each in planned]
    offsets, arena_bytes = plan_arena(
        [
            [*(each.buffer for each in (*call.arrays, call.result)), own]
            for call, own in zip(calls, workspaces, strict=True)
        ]
    )
    constants: dict[int, tuple[Place, Array]] = {}

    def place_of(buffer: Buffer, offset: int) -> Place:
        return Place(WORKSPACE_SLOT, offsets[buffer] + offset) if buffer.slot is None else Place(buffer.slot, offset)

    def place_constant(array: Array) -> Place:
        return constants.setdefault(id(array), (Place(first_constant + len(constants)), array))[0]

    steps: list[Step] = []
    fetcher: tuple[int, int] | None = None  # the last step that read weights, and its slot for those that follow
    for call, (_, prepared), workspace in zip(calls, planned, workspaces, strict=True):
        count = len(call.arrays) - call.fused.constants
        changing, fixed = call.arrays[:count], call.arrays[count:]
        places = [place_of(workspace, 0), *(place_of(each.buffer, each.offset) for each in (call.result, *changing))]
        keys = [(each.buffer.stored and each.buffer.stored.key, each.offset) for each in fixed] + [None] * 2
        following = FIRST_INPUT_SLOT + len(call.arrays)
        used = used_constants(prepared, settings.threads, FIRST_INPUT_SLOT + count, keys, _loader(fixed), shared)
        for slot in range(len(places), max(following + 1, *used, 0) + 1):
            places.append(place_constant(used[slot]) if slot in used else places[0])
        for step, weights in zip(prepared.plan.steps, prepared.weights, strict=True):
            if weights and fetcher:
                (index, slot), known = fetcher, steps[fetcher[0]].places
                starts = [Place(places[each.slot].slot, places[each.slot].offset + each.offset) for each in weights]
                steps[index] = dataclasses.replace(steps[index], places=(*known[:slot], *starts, *known[slot + 2 :]))
            if weights:
                fetcher = len(steps), following
            slots = frozenset([places[slot].slot for slot in step.slots])
            steps.append(dataclasses.replace(step, places=tuple(places), slots=slots))
    plan = Plan(tuple(steps), arena_bytes, frozenset(further_results))
    return Lowered(plan, [array for _, array in constants.values()], planned)
