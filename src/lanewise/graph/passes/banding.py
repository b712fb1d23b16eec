"""Depth-first fusion. A few calls in a row are cut into bands, and one thread takes a band through them all.

What they hand to each other then stays in that thread's memory, and no thread waits for another in between.
A band is some images, or some rows of one. The rows that neighbouring bands both need are computed twice.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.api.arrays import dtype_of
from lanewise.api.preparation import Prepared
from lanewise.core.layout import order_of
from lanewise.core.problems import ConvProblem, LinearProblem
from lanewise.core.window import Axis
from lanewise.graph.passes.layout import Buffer, Call, Location
from lanewise.graph.views import dense_form

_LONGEST_CHAIN = 4
_BAND_BYTES = 2**21
_SHARED_CACHE = 2**24
# Cycles on the clock, as measured on two Zen 3 cores.
_MEETING = 10_000
_NEAR_BYTE, _FAR_BYTE, _WEIGHT_BYTE = 0.04, 0.15, 0.03
_STRAGGLING = 1.02  # nobody can help a thread that falls behind

Span = tuple[int, int]


class Band(NamedTuple):
    images: Span
    rows: Span


class Chain(NamedTuple):
    """Each band is a list of calls that stands for `calls[start:stop]`."""

    start: int
    stop: int
    bands: list[list[Call]]
    inner: frozenset[Buffer]
    """What only one band uses."""


class _Link(NamedTuple):
    """A call that can be cut. Its rows lie along the same axis of its first argument and of its result."""

    call: Call
    row_axis: int | None
    axes: tuple[Axis, ...]
    """Of its window, if it has one."""
    cycles: float
    weight_bytes: int

    @property
    def whole(self) -> Band:
        shape = self.call.result.form.shape
        return Band((0, shape[0]), (0, shape[self.row_axis] if self.row_axis else 1))

    def reach(self, rows: Span) -> Span:
        """Into the first argument and its padding."""
        if not self.axes:
            return rows
        axis = self.axes[0]
        return rows[0] * axis.stride - axis.before, (rows[1] - 1) * axis.stride - axis.before + axis.extent

    def reads(self, rows: Span) -> Iterator[tuple[int, Span]]:
        """The arrays that are cut, each with the rows that these rows of the result need."""
        recipe, (first, stop) = self.call.fused.recipe, self.reach(rows)
        yield recipe.arguments[0], (max(first, 0), min(stop, self.axes[0].size) if self.axes else stop)
        yield from ((index, rows) for index in recipe.operands)


def _link(call: Call, prepared: Prepared) -> _Link | None:
    recipe, problem, rank = call.fused.recipe, prepared.outcome.problem, len(call.result.form.shape)
    if type(problem) not in (ConvProblem, LinearProblem) or rank < 2 or not prepared.plan.steps:
        return None
    x, weight = recipe.arguments
    scalings = [*recipe.scalings[:1], recipe.result_scaling]
    axes = problem.axes if isinstance(problem, ConvProblem) else ()
    if (
        x in recipe.operands
        or weight in recipe.operands
        or call.arrays[x].buffer.stored
        or not call.arrays[weight].buffer.stored
        or any(each and each.axis is not None for each in scalings)
        or any(step.order is None for step in prepared.plan.steps)
        or any(not 0 <= side < axis.extent for axis in axes[:1] for side in (axis.before, axis.after))
    ):
        return None
    cycles, form = sum(step.cycles for step in prepared.plan.steps), call.arrays[weight].form
    return _Link(call, 2 if axes else 1 if rank > 2 else None, axes, cycles, form.span[1] - form.span[0])


def find_chains(calls: Sequence[Call], prepared: Sequence[Prepared], threads: int) -> list[Chain]:
    """The chains that together save the most time."""
    links = list(map(_link, calls, prepared))
    uses: dict[Buffer, list[int]] = {}
    for time, call in enumerate(calls):
        for location in (*call.arrays, call.result):
            uses.setdefault(location.buffer, []).append(time)

    best: list[tuple[float, tuple[tuple[int, list[_Link], list[Band]], ...]]] = [(0, ())]
    for stop in range(1, len(calls) + 1):
        best.append(best[-1])
        chain: list[_Link] = []
        for start in range(stop - 1, max(stop - _LONGEST_CHAIN, 0) - 1, -1):
            link = links[start]
            if not link or (chain and not _hands_over(link, chain, uses[link.call.result.buffer], range(start, stop))):
                break
            chain = [link, *chain]
            gain, bands = _cut(chain, threads) if len(chain) > 1 else (0, [])
            if gain > 0 and best[start][0] + gain > best[stop][0]:
                best[stop] = best[start][0] + gain, (*best[start][1], (start, chain, bands))
    return [_chain(*each) for each in best[-1][1]]


def _hands_over(link: _Link, later: list[_Link], uses: list[int], times: range) -> bool:
    """Whether only the later links use its result, and read it as it was written."""
    result = link.call.result
    if result.buffer.slot is not None or len(uses) < 2 or uses[0] != times[0] or uses[-1] not in times:
        return False
    readings = [
        each.call.arrays[index] == result
        and each.row_axis == link.row_axis
        and (index not in each.call.fused.recipe.operands or each.call.result.form.shape == result.form.shape)
        for each in later
        for index, _ in each.reads((0, 1))
        if each.call.arrays[index].buffer is result.buffer
    ]
    return len(readings) == len(uses) - 1 and all(readings) and link.whole.images == later[-1].whole.images


def _rows_of(chain: list[_Link], rows: Span) -> list[Span]:
    """What each link must compute."""
    needed = {chain[-1].call.result.buffer: rows}
    for link in reversed(chain):
        for index, (first, stop) in link.reads(needed[link.call.result.buffer]):
            low, high = needed.get(buffer := link.call.arrays[index].buffer, (first, stop))
            needed[buffer] = min(first, low), max(stop, high)
    return [*(needed[link.call.result.buffer] for link in chain[:-1]), rows]


def _parts(size: int, count: int) -> list[Span]:
    return list(itertools.pairwise(size * part // count for part in range(count + 1)))


def _cut(chain: list[_Link], threads: int) -> tuple[float, list[Band]]:
    """The cycles that bands would save, and the bands."""
    inner, cycles = sum(link.call.result.buffer.size for link in chain[:-1]), sum(link.cycles for link in chain)
    saved = inner * _FAR_BYTE * (inner > _SHARED_CACHE)
    if threads > 1:
        saved = max(saved, inner * _NEAR_BYTE) + _MEETING * (len(chain) - 1)
    (_, images), (_, rows) = chain[-1].whole
    count = threads * math.ceil(inner / _BAND_BYTES / threads)
    parts = math.ceil(count / images)
    if parts > 1 or images % threads:
        parts += -parts % (threads // math.gcd(threads, images))
    if saved <= cycles / threads * (_STRAGGLING - 1) or parts > rows or cycles < _MEETING * threads:
        return 0, []
    image_spans, row_spans = _parts(images, count if parts == 1 else images), _parts(rows, parts)
    longest = max(
        sum(
            link.cycles * (b - a) / link.whole.rows[1]
            for link, (a, b) in zip(chain, _rows_of(chain, span), strict=True)
        )
        for span in row_spans[parts // 2 :][:2] + row_spans[-1:]
    )
    rounds = math.ceil(len(image_spans) * parts / threads)
    time = rounds * longest * math.ceil(images / len(image_spans)) / images * _STRAGGLING
    time += sum(link.weight_bytes for link in chain) * (rounds - 1 / threads) * _WEIGHT_BYTE
    return saved + cycles / threads - time, [Band(*each) for each in itertools.product(image_spans, row_spans)]


def _chain(start: int, chain: list[_Link], bands: list[Band]) -> Chain:
    calls = [_calls_of(chain, band) for band in bands]
    inner = frozenset(call.result.buffer for own in calls for call in own[:-1])
    return Chain(start, start + len(chain), calls, inner)


def _calls_of(chain: list[_Link], band: Band) -> list[Call]:
    own: dict[Buffer, Location] = {}  # where each inner array would lie if the band's part of it went on
    calls = []
    for link, rows in zip(chain, _rows_of(chain, band.rows), strict=True):
        fused, result, arrays = link.call.fused, link.call.result, list(link.call.arrays)
        for index, span in dict(link.reads(rows)).items():
            arrays[index] = _part(own.get(arrays[index].buffer, arrays[index]), link, Band(band.images, span))
        part = _part(result, link, Band(band.images, rows))
        if link is not chain[-1]:
            form = dense_form(dtype_of(part.form.dtype), part.form.shape, order_of(*result.form[1:]))
            whole = Location(Buffer(form.span[1]), 0, form._replace(shape=result.form.shape))
            own[result.buffer] = whole._replace(offset=-_part(whole, link, Band(band.images, rows)).offset)
            part = Location(whole.buffer, 0, form)
        if link.axes:
            (first, stop), (axis, *others) = link.reach(rows), link.axes
            padding = ((max(-first, 0), max(stop - axis.size, 0)), *((each.before, each.after) for each in others))
            operator = fused.recipe.operator._replace(padding=padding)  # type: ignore[attr-defined]
            fused = fused._replace(recipe=fused.recipe._replace(operator=operator))
        calls.append(Call(fused, part, tuple(arrays)))
    return calls


def _part(location: Location, link: _Link, band: Band) -> Location:
    """An array that broadcasts along an axis is not cut there."""
    buffer, offset, form = location
    shape, missing = list(form.shape), len(link.call.result.form.shape) - len(form.shape)
    for axis, (first, stop) in zip((0, link.row_axis), band, strict=True):
        if axis is not None and axis >= missing and shape[axis - missing] > 1:
            shape[axis - missing] = stop - first
            offset += first * form.strides[axis - missing]
    return Location(buffer, offset, form._replace(shape=tuple(shape)))
