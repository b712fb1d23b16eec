"""Reduce, then map: takes a statistic of each group of elements, and writes it or maps the group with it."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from lanewise.codegen.function import Variable
from lanewise.codegen.kernel import Kernel, Span, View, offset_of
from lanewise.codegen.memory import Pointer
from lanewise.codegen.shuffles import pick
from lanewise.codegen.types import F64, I64
from lanewise.codegen.values import Index, Value, is_static, minimum
from lanewise.kernels.epilogue import Epilogue, Site
from lanewise.kernels.floats import choose, fused, real_of_bits
from lanewise.kernels.operations import evaluate
from lanewise.kernels.statistics import STATISTICS, Group, Pass, Reducer, Steps, Times
from lanewise.targets import Target

LONGEST_CHAIN = 128
"""Terms that one accumulator takes before it joins the total, which is a float64 if joining rounds."""


def chains_on(target: Target, has_tallies: bool = False) -> int:
    """Accumulators that hide each other's latency. A target with few has several registers in each."""
    if target.registers < 16:
        return 1
    return 2 if has_tallies and target.registers == 16 else 4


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
    ahead: int | None
    """From an element of the source to the one to prefetch."""
    prefetched: tuple[int, ...] = (0,)
    """The sources that have the first one's strides."""
    tallies: tuple[View, ...] = ()
    """Each task adds the statistic's tallies to a row of its own. Strides: task, and the reduced axes."""

    @property
    def writes_rows_together(self) -> bool:
        """One vector holds a value of each member."""
        return self.lanes_along and self.writes != "map" and all(is_static(count, 1) for count in self.written)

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


def _within_lanes(vectors: Sequence[Value], reducer: Reducer) -> list[Value]:
    """Reduces each vector to a scalar. While there are several, each step packs two into one."""
    level, segment = list(vectors), vectors[0].type.lanes
    while segment > 1:
        segment, groups = segment // 2, [level[first : first + 2] for first in range(0, len(level), 2)]
        low = [lane for lane in range(len(groups[0]) * level[0].type.lanes) if not lane & segment]
        level = [reducer.combine(pick(group, low), pick(group, [lane + segment for lane in low])) for group in groups]
    return [scalar for vector in level for scalar in _unpacked(vector)]


def _unpacked(vector: Value) -> list[Value]:
    element = vector.type.element
    return [vector.k.pure(element, f"extractelement {vector.typed}, i64 {lane}") for lane in range(vector.type.lanes)]


def _packed(scalars: Sequence[Value]) -> Value:
    vector = scalars[0].splat(len(scalars))
    for lane, scalar in enumerate(scalars[1:], 1):
        vector = vector.k.pure(vector.type, f"insertelement {vector.typed}, {scalar.typed}, i64 {lane}")
    return vector


def _advance(steps: Steps, totals: Sequence[Value] | None) -> Pass | Sequence[Value]:
    try:
        return next(steps) if totals is None else steps.send(totals)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


class _Tile:
    """The groups that are taken in step."""

    def __init__(
        self, k: Kernel, spec: Reduction, corner: Sequence[Index], part: Sequence[Index], members: Sequence[Span]
    ) -> None:
        self.k, self.spec, self.members = k, spec, members
        self.statistic = STATISTICS[spec.statistic]
        self.chains = max(1, chains_on(k.target, bool(self.statistic.tallies)) // len(members))
        self.corners = [(*corner[: spec.kept - 1], first, *corner[spec.kept :]) for first, _ in members]
        self.sources = [[k.array(view) + offset_of(at, view.strides) for view in spec.sources] for at in self.corners]
        self.sites = [[Site.origin(k, e).at(*at[: spec.kept], *part) for e in spec.epilogues] for at in self.corners]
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

    def prefetch_next(self, places: Sequence[_Place]) -> None:
        if self.spec.ahead is None:
            return
        for place in places:
            offset = offset_of(place.position, self.spec.sources[0].strides[self.spec.kept :]) + self.spec.ahead
            for source in self.spec.prefetched:
                (self.sources[place.member][source] + offset).prefetch()

    def prefetch_destination(self, places: Sequence[_Place]) -> None:
        for place in places if self.spec.ahead is not None and self.spec.epilogues else ():
            self.sites[place.member][0].at(*[0] * self.spec.kept, *place.position).destination.prefetch(write=True)

    def fold(self, passes: Sequence[Pass], sizes: Sequence[Index], is_last: bool) -> list[list[Value]]:
        """Gives the total of each term, for each member."""
        k, spec, (reducer, terms, keeps) = self.k, self.spec, passes[0]
        keeps, copies = keeps and spec.writes == "map", spec.copies and self.holds == "nothing"
        identity, cursor = k.constant(reducer.identity, self.scratch.vector), k.var(0)
        keys = [(member, term) for term in range(len(terms)) for member in range(len(passes))]
        running = {key: [k.var(identity) for _ in range(self.chains)] for key in keys}
        wide = F64 if reducer.rounds else k.real
        totals = {key: k.var(identity.to(wide)) for key in keys}

        def add(places: list[_Place]) -> None:
            if is_last:
                (self.prefetch_destination if spec.writes == "map" else self.prefetch_next)(places)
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
                    totals[key].value = reducer.combine(totals[key].value, joined(key).to(wide))
                    for held in running[key]:
                        held.value = identity
        self.holds = "terms" if keeps else "elements" if copies else self.holds
        found = [totals[key].value.to(k.real) if spec.is_long else joined(key) for key in keys]
        found = _within_lanes(found, reducer) if spec.lanes_along else found
        return [found[member :: len(passes)] for member in range(len(passes))]

    def measure(self, group: Group, sizes: Sequence[Index]) -> list[Sequence[Value]]:
        """Gives each member's state."""
        start = self.statistic.measure if self.spec.whole_size is None else self.statistic.merge
        runs = [start(group) for _ in self.members]
        answers = [_advance(run, None) for run in runs]
        for left in reversed(range(self.statistic.passes)):
            answers = list(map(_advance, runs, self.fold(answers, sizes, is_last=not left)))  # type: ignore[arg-type]
        return answers  # type: ignore[return-value]

    def tally(self, places: Sequence[_Place], arguments: Sequence[Sequence[Value]]) -> None:
        count, tallies = len(self.members), self.statistic.tallies
        for first in range(0, len(places), count) if tallies else ():
            place, terms = places[first], [tallies(*each) for each in arguments[first : first + count] if tallies]
            for view, column in zip(self.spec.tallies, zip(*terms, strict=True), strict=False):
                total = self.k.array(view) + offset_of((self.k.task, *place.position), view.strides)
                total.store(sum(column, total.load(place.lanes)), place.lanes)

    def write(self, values: Sequence[Sequence[Value]], sizes: Sequence[Index]) -> None:
        """Repeats each member's values, or with them maps its elements."""
        k, spec, cursor, sites = self.k, self.spec, self.k.var(0), self.sites
        vectors = [[value.splat(k.lanes) for value in own] for own in values]
        operation = self.statistic.operation_on_kept if self.holds == "terms" else self.statistic.operation
        chains = self.chains if spec.writes == "map" and spec.lanes_along else 1
        for outer in k.grid([(0, size) for size in sizes[:-1]]):
            for places in self.walk(outer, 0, sizes[-1], cursor, chains):
                results = [vectors[place.member] for place in places]
                if spec.writes == "map":
                    self.prefetch_next(places)
                    arguments = [[*self.load(place), *vectors[place.member]] for place in places]
                    results = [[evaluate(operation, each)] * len(spec.epilogues) for each in arguments]
                    self.tally(places, arguments)
                for place, own in zip(places, results, strict=True):
                    for site, result in zip(sites[place.member], own, strict=True):
                        site.at(*[0] * spec.kept, *place.position).write(result, spec.lane_axis, place.lanes)


def _members(k: Kernel, spec: Reduction, start: Index, stop: Index) -> Iterator[list[Span]]:
    if not spec.lanes_along:
        yield from k.vector_spans(start, stop, spec.members)
        return
    for first in k.range(start, stop, spec.members):  # the last tile may take some rows again
        yield [(minimum(first, spec.shape[spec.kept - 1] - spec.members) + row, None) for row in range(spec.members)]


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
            tile = _Tile(k, spec, (*position, 0, *starts), part, members)
            values = tile.measure(group, sizes)
            if spec.lanes_along:
                values = [[_packed(scalars) for scalars in zip(*values, strict=True)]]
            if spec.writes != "states":
                values = [tile.statistic.finish(group, *state) for state in values]
            if spec.writes_rows_together:
                for site, vector in zip(tile.sites[0], values[0], strict=True):
                    widened = pick([vector], [lane % spec.members for lane in range(k.lanes)])
                    site.write(widened, spec.kept - 1, spec.members)
                continue
            if spec.lanes_along:
                values = list(zip(*map(_unpacked, values[0]), strict=True))
            tile.write(values, sizes if spec.writes == "map" else spec.written)
