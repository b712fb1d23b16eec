"""Reduce, then map: takes a statistic of each group of elements, and writes it or maps the group with it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from lanewise.codegen.function import Variable
from lanewise.codegen.kernel import Kernel, Span, View, offset_of
from lanewise.codegen.memory import Pointer
from lanewise.codegen.shuffles import pick
from lanewise.codegen.types import I64
from lanewise.codegen.values import Index, Value, minimum
from lanewise.kernels.epilogue import Epilogue, Site
from lanewise.kernels.floats import choose, fused, real_of_bits
from lanewise.kernels.operations import evaluate
from lanewise.kernels.statistics import STATISTICS, Group, Pass, Reducer, Steps, Times
from lanewise.targets import Target

LONGEST_CHAIN = 128
"""Terms that one accumulator takes before it joins the total."""


def chains_on(target: Target) -> int:
    """Accumulators that hide each other's latency. A target with few has several registers in each."""
    return 4 if target.registers >= 16 else 1


class Reduction(NamedTuple):
    """The first `kept` axes tell groups apart, and the others lie within a group. A task is one block of the shape."""

    statistic: str
    parameter_bits: int
    shape: tuple[int, ...]
    block: tuple[int, ...]
    blocks: tuple[int, ...]
    kept: int
    lanes_along: bool
    """Lanes lie along the last axis, within one group. Otherwise they lie across groups, on the last kept axis."""
    members: int
    """Vectors or rows of the last kept axis that are taken in step."""
    is_long: bool
    """A block has more than `LONGEST_CHAIN` terms for each accumulator."""
    sources: tuple[View, ...]
    whole_size: int | None
    """If the sources are the states of parts, the number of elements in a whole group."""
    copies: bool
    """The first pass copies the group to scratch memory for the others."""
    writes: Literal["states", "results", "map"]
    written: tuple[int, ...]
    """How often each result is repeated along each reduced axis."""
    epilogues: tuple[Epilogue, ...]

    @property
    def lane_axis(self) -> int:
        return len(self.shape) - 1 if self.lanes_along else self.kept - 1


class _Place(NamedTuple):
    """One vector of one member."""

    member: int
    chain: int
    position: tuple[Index, ...]
    """Along the reduced axes."""
    lanes: Index | None
    slot: Pointer
    """Its place in scratch memory."""


def _within_lanes(vector: Value, reducer: Reducer) -> Value:
    while (lanes := vector.type.lanes) > 1:
        vector = reducer.combine(pick([vector], range(lanes // 2)), pick([vector], range(lanes // 2, lanes)))
    return vector.k.pure(vector.type.element, f"extractelement {vector.typed}, i64 0")


def _advance(steps: Steps, totals: Sequence[Value] | None) -> Pass | Sequence[Value]:
    try:
        return next(steps) if totals is None else steps.send(totals)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


class _Tile:
    """The groups that are taken in step."""

    def __init__(self, k: Kernel, spec: Reduction, corner: Sequence[Index], members: Sequence[Span]) -> None:
        self.k, self.spec, self.members = k, spec, members
        self.statistic, self.chains = STATISTICS[spec.statistic], max(1, chains_on(k.target) // len(members))
        self.corners = [(*corner[: spec.kept - 1], first, *corner[spec.kept :]) for first, _ in members]
        self.sources = [[k.array(view) + offset_of(at, view.strides) for view in spec.sources] for at in self.corners]
        self.scratch = k.scratch([0])[0].of(k.real)
        self.holds: Literal["nothing", "elements", "terms"] = "nothing"

    def walk(
        self, outer: Sequence[Index], start: Index, stop: Index, cursor: Variable, chains: int
    ) -> Iterator[list[_Place]]:
        """Along the last axis. Each step has up to `chains` vectors of each member."""
        k, steps = self.k, self._steps(start, stop, chains)
        for spans in steps:
            slots, count = self.scratch + cursor.value, len(self.members)
            yield [
                _Place(
                    member,
                    chain,
                    (*outer, index),
                    along if self.spec.lanes_along else across,
                    slots + (chain * count + member) * k.lanes,
                )
                for chain, (index, along) in enumerate(spans)
                for member, (_, across) in enumerate(self.members)
            ]
            cursor.value += len(spans) * count * k.lanes

    def _steps(self, start: Index, stop: Index, chains: int) -> Iterator[list[Span]]:
        if not self.spec.lanes_along:
            for first, count in self.k.unrolled(stop - start, chains):
                yield [(start + first + step, None) for step in range(count)]
        elif chains > 1:
            yield from self.k.vector_spans(start, stop, chains)
        else:
            yield from ([span] for span in self.k.chunks(start, stop, self.k.lanes))

    def load(self, place: _Place) -> list[Value]:
        if self.holds != "nothing":
            return [place.slot.load()]
        spec = self.spec
        return [
            (pointer + offset_of(place.position, view.strides[spec.kept :])).load(
                place.lanes, stride=view.strides[spec.lane_axis]
            )
            for pointer, view in zip(self.sources[place.member], spec.sources, strict=True)
        ]

    def fold(self, passes: Sequence[Pass], sizes: Sequence[Index]) -> list[list[Value]]:
        """Gives the total of each term, for each member."""
        k, spec, (reducer, terms, keeps) = self.k, self.spec, passes[0]
        keeps, copies = keeps and spec.writes == "map", spec.copies and self.holds == "nothing"
        identity, cursor = k.constant(reducer.identity, self.scratch.vector), k.var(0)
        keys = [(member, term) for member in range(len(passes)) for term in range(len(terms))]
        running = {key: [k.var(identity) for _ in range(self.chains)] for key in keys}
        totals = {key: k.var(identity) for key in keys}

        def add(places: list[_Place]) -> None:
            for place, elements in zip(places, [*map(self.load, places)], strict=True):
                values = [term(*elements) for term in passes[place.member].terms]
                if keeps or copies:
                    place.slot.store(values[0] if keeps else elements[0])  # type: ignore[arg-type]
                for term, value in enumerate(values):
                    held = running[place.member, term][place.chain]
                    new = fused(*value, held.value) if isinstance(value, Times) else reducer.combine(held.value, value)
                    is_partial = spec.lanes_along and place.lanes is not None
                    held.value = choose(self.scratch.first_lanes(place.lanes), new, held.value) if is_partial else new  # type: ignore[arg-type]

        def joined(key: tuple[int, int]) -> Value:
            return functools.reduce(reducer.combine, [held.value for held in running[key]])

        piece = LONGEST_CHAIN * self.chains * (k.lanes if spec.lanes_along else 1)
        for outer in k.grid([(0, size) for size in sizes[:-1]]):
            for start in k.range(0, sizes[-1], piece) if spec.is_long else [0]:
                stop = minimum(start + piece, sizes[-1]) if spec.is_long else sizes[-1]
                for places in self.walk(outer, start, stop, cursor, self.chains):
                    add(places)
                for key in keys * spec.is_long:
                    totals[key].value = reducer.combine(totals[key].value, joined(key))
                    for held in running[key]:
                        held.value = identity
        self.holds = "terms" if keeps else "elements" if copies else self.holds
        found = {key: totals[key].value if spec.is_long else joined(key) for key in keys}
        if spec.lanes_along:
            found = {key: _within_lanes(vector, reducer) for key, vector in found.items()}
        return [[found[member, term] for term in range(len(terms))] for member in range(len(passes))]

    def measure(self, group: Group, sizes: Sequence[Index]) -> list[Sequence[Value]]:
        """Gives each member's state."""
        start = self.statistic.measure if self.spec.whole_size is None else self.statistic.merge
        runs = [start(group) for _ in self.members]
        answers = [_advance(run, None) for run in runs]
        while passes := [answer for answer in answers if isinstance(answer, Pass)]:
            answers = list(map(_advance, runs, self.fold(passes, sizes)))
        return answers  # type: ignore[return-value]

    def write(self, values: Sequence[Sequence[Value]], part: Sequence[Index], sizes: Sequence[Index]) -> None:
        k, spec, cursor = self.k, self.spec, self.k.var(0)
        vectors = [[value.splat(k.lanes) for value in own] for own in values]
        sites = [[Site.origin(k, each).at(*at[: spec.kept], *part) for each in spec.epilogues] for at in self.corners]
        operation = self.statistic.operation_on_kept if self.holds == "terms" else self.statistic.operation
        chains = self.chains if spec.writes == "map" and spec.lanes_along else 1
        for outer in k.grid([(0, size) for size in sizes[:-1]]):
            for places in self.walk(outer, 0, sizes[-1], cursor, chains):
                results = [vectors[place.member] for place in places]
                if spec.writes == "map":
                    results = [[evaluate(operation, [*self.load(p), *vectors[p.member]])] for p in places]
                for place, own in zip(places, results, strict=True):
                    for site, result in zip(sites[place.member], own, strict=True):
                        site.at(*[0] * spec.kept, *place.position).write(result, spec.lane_axis, place.lanes)


def _members(k: Kernel, spec: Reduction, start: Index, stop: Index) -> Iterator[list[Span]]:
    if not spec.lanes_along:
        yield from k.vector_spans(start, stop, spec.members)
        return
    for first in k.range(start, stop, spec.members):  # past the end, the last row is taken again
        yield [(minimum(first + row, stop - 1) if row else first, None) for row in range(spec.members)]


def reduce_then_map(k: Kernel, spec: Reduction) -> None:
    axes = sorted(range(len(spec.shape)), key=lambda axis: axis == spec.lane_axis)  # tasks follow the memory
    numbers = dict(zip(axes, k.unravel(k.task, [spec.blocks[axis] for axis in axes]), strict=True))
    ranges = [k.block(numbers[axis], spec.block[axis], size) for axis, size in enumerate(spec.shape)]
    starts, sizes = [start for start, _ in ranges[spec.kept :]], [stop - start for start, stop in ranges[spec.kept :]]
    size = math.prod(sizes) if spec.whole_size is None else spec.whole_size
    group = Group(k.coerce(size, I64).to(k.real), real_of_bits(k.coerce(spec.parameter_bits, I64)))
    part = [numbers[axis] for axis in range(spec.kept, len(spec.shape))]
    for position in k.grid(ranges[: spec.kept - 1]):
        for members in _members(k, spec, *ranges[spec.kept - 1]):
            tile = _Tile(k, spec, (*position, 0, *starts), members)
            values = tile.measure(group, sizes)
            if spec.writes != "states":
                values = [tile.statistic.finish(group, *state) for state in values]
            tile.write(values, part, sizes if spec.writes == "map" else spec.written)
