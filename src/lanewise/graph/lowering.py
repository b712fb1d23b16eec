"""Plans each call as if it stood alone, and joins their steps into one plan."""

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
from lanewise.graph.passes.banding import find_chains
from lanewise.graph.passes.layout import Buffer, Call, Location
from lanewise.runtime.memory import ArrayForm
from lanewise.runtime.plan import FIRST_INPUT_SLOT, SCRATCH_SLOT, WORKSPACE_SLOT, Bands, Place, Plan, Step


class Planned(NamedTuple):
    """One call, or a chain of them that runs in bands."""

    names: list[str]
    prepared: list[Prepared]
    """As if each ran whole."""
    bands: int
    steps: int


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


class _Stage(NamedTuple):
    """Calls that all use the arena at once: a lone one, or a chain. Each call has a buffer for its workspace."""

    whole: Sequence[tuple[Call, Prepared]]
    bands: list[list[tuple[Call, Prepared, Buffer]]]
    inner: frozenset[Buffer] | None = None
    """For a chain, the buffers that lie in a thread's own memory."""


def _with_workspace(call: Call, prepared: Prepared) -> tuple[Call, Prepared, Buffer]:
    return call, prepared, Buffer(prepared.plan.workspace_bytes)


def _buffers(call: Call, _: Prepared, workspace: Buffer) -> list[Buffer]:
    return [*(each.buffer for each in (*call.arrays, call.result)), workspace]


def _orders(prepared: Prepared) -> list[object]:
    return [(step.source.generator, step.order) for step in prepared.plan.steps]


def _stages(calls: Sequence[Call], settings: Settings) -> list[_Stage]:
    prepared, alone = [_prepare(call, settings) for call in calls], settings._replace(threads=1)
    whole = list(zip(calls, prepared, strict=True))
    stages = [_Stage([pair], [[_with_workspace(*pair)]]) for pair in whole]
    for start, stop, parts, inner in reversed(find_chains(calls, prepared, settings.threads)):
        bands = [[_with_workspace(call, _prepare(call, alone)) for call in band] for band in parts]
        orders = list(map(_orders, prepared[start:stop]))
        # Bands follow from the number of threads, which must not change a bit of the result.
        if all([_orders(each) for _, each, _ in band] == orders for band in bands):
            workspaces = {workspace for band in bands for *_, workspace in band}
            stages[start:stop] = [_Stage(whole[start:stop], bands, inner | workspaces)]
    return stages


class _Joiner:
    """Gives each step the places of its arrays."""

    def __init__(self, threads: int, first_constant: int, arena: dict[Buffer, int]) -> None:
        self.steps: list[Step] = []
        self.constants: dict[int, tuple[Place, Array]] = {}
        self._threads, self._first_constant = threads, first_constant
        self._homes = {buffer: Place(WORKSPACE_SLOT, offset) for buffer, offset in arena.items()}
        self._fetcher: tuple[int, int] | None = None
        """The last step that read weights, and its slot for those that follow."""

    def add(self, stage: _Stage) -> Planned:
        first, bands = len(self.steps), 0 if stage.inner is None else len(stage.bands)
        for band in stage.bands:
            scratch_bytes = self._house(band, stage.inner) if stage.inner else 0
            for each in band:
                self._add_call(*each, scratch_bytes)
        steps = len(self.steps) - first
        if bands:
            cut = Bands(bands, steps // bands, min(bands, self._threads))
            self.steps[first] = dataclasses.replace(self.steps[first], bands=cut)
        return Planned([call.fused.name for call, _ in stage.whole], [each for _, each in stage.whole], bands, steps)

    def _house(self, band: list[tuple[Call, Prepared, Buffer]], inner: frozenset[Buffer]) -> int:
        """Puts a band's own buffers after its steps' scratch memory, and gives the size of both."""
        offsets, size = plan_arena([[b for b in _buffers(*each) if b in inner] for each in band])
        start = max(prepared.plan.scratch_bytes for _, prepared, _ in band)
        self._homes.update({buffer: Place(SCRATCH_SLOT, start + offset) for buffer, offset in offsets.items()})
        return start + size

    def _place(self, buffer: Buffer, offset: int) -> Place:
        slot, start = self._homes[buffer] if buffer.slot is None else (buffer.slot, 0)
        return Place(slot, start + offset)

    def _place_constant(self, array: Array) -> Place:
        return self.constants.setdefault(id(array), (Place(self._first_constant + len(self.constants)), array))[0]

    def _add_call(self, call: Call, prepared: Prepared, workspace: Buffer, scratch_bytes: int) -> None:
        count = len(call.arrays) - call.fused.constants
        changing, fixed = call.arrays[:count], call.arrays[count:]
        places = [self._place(workspace, 0), *(self._place(*each[:2]) for each in (call.result, *changing))]
        keys = [(each.buffer.stored and each.buffer.stored.key, each.offset) for each in fixed] + [None] * 2
        following = FIRST_INPUT_SLOT + len(call.arrays)
        used = used_constants(prepared, self._threads, FIRST_INPUT_SLOT + count, keys, _loader(fixed), shared)
        for slot in range(len(places), max(following + 1, *used, 0) + 1):
            places.append(self._place_constant(used[slot]) if slot in used else places[0])
        for step, weights in zip(prepared.plan.steps, prepared.weights, strict=True):
            if weights:
                self._fetch_early([Place(places[slot].slot, places[slot].offset + offset) for slot, offset in weights])
                self._fetcher = len(self.steps), following
            slots = frozenset([places[slot].slot for slot in step.slots]) - {SCRATCH_SLOT}
            size = max(step.scratch_bytes, scratch_bytes)
            self.steps.append(dataclasses.replace(step, places=tuple(places), slots=slots, scratch_bytes=size))

    def _fetch_early(self, weights: list[Place]) -> None:
        if self._fetcher:
            index, slot = self._fetcher
            known = self.steps[index].places
            places = (*known[:slot], *weights, *known[slot + len(weights) :])
            self.steps[index] = dataclasses.replace(self.steps[index], places=places)


def lower(calls: Sequence[Call], settings: Settings, first_constant: int, further_results: range) -> Lowered:
    stages = _stages(calls, settings)
    arena, arena_bytes = plan_arena(
        [
            [buffer for band in bands for each in band for buffer in _buffers(*each) if buffer not in (inner or ())]
            for _, bands, inner in stages
        ]
    )
    joiner = _Joiner(settings.threads, first_constant, arena)
    planned = [joiner.add(stage) for stage in stages]
    plan = Plan(tuple(joiner.steps), arena_bytes, frozenset(further_results))
    return Lowered(plan, [array for _, array in joiner.constants.values()], planned)
