"""Chooses where each stored node lies, and in which order. Views become strides.

A node that ends up in a result or in a concatenation is written there in the first place.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.core.layout import Order, channel_order, order_of
from lanewise.core.program import IDENTITY
from lanewise.graph.constants import Evaluator, folded
from lanewise.graph.nodes import VIEWS, Node, Stored
from lanewise.graph.passes.fusion import Fused, copy_of
from lanewise.graph.recording import checked
from lanewise.graph.views import dense_form, is_invertible, narrow, seen_through, undone
from lanewise.primitives.joining import Concatenation
from lanewise.runtime.memory import ArrayForm

_LEAST_CHANNELS_LAST = 8


class Buffer:
    """An array of the whole call if it has a slot, a constant if it is stored, and otherwise a part of the arena."""

    __slots__ = ("size", "slot", "stored")

    def __init__(self, size: int = 0, slot: int | None = None, stored: Stored | None = None) -> None:
        self.size, self.slot, self.stored = size, slot, stored


class Location(NamedTuple):
    buffer: Buffer
    offset: int
    form: ArrayForm

    def through(self, view: Node) -> Location | None:
        seen = seen_through(view, self.form)
        return seen and Location(self.buffer, self.offset + seen[0], seen[1])

    def coincides(self, other: Location) -> bool:
        strides = zip(self.form.shape, self.form.strides, other.form.strides, strict=True)
        return self[:2] == other[:2] and all(size == 1 or own == theirs for size, own, theirs in strides)


class Call(NamedTuple):
    fused: Fused
    result: Location
    arrays: tuple[Location, ...]


class _Home(NamedTuple):
    """A node is, through these views from the outermost in, a result or a part of a concatenation."""

    whole: Location | Buffer | Node
    views: list[Node]


def lay_out(
    groups: Sequence[Fused],
    nodes: Sequence[Node],
    inputs: dict[Node, Location],
    results: Sequence[tuple[Node, Location | Buffer]],
    evaluate: Evaluator,
) -> tuple[list[Call], list[ArrayForm]]:
    """A result that has only a buffer lies there densely, in the order that suits it. Gives each result's form."""
    layout = _Layout(groups, nodes, inputs, evaluate)
    for node, location in results:
        layout.offer(node, location)
    for group in filter(_only_joins, reversed(groups)):
        for node, part in _parts(group.root):
            layout.offer(node, part)
    for group in groups:
        layout.add(group)
    forms = []
    for node, wanted in results:
        location = wanted if isinstance(wanted, Location) else layout.as_it_lies(node, wanted)
        layout.deliver(node, location)
        forms.append(location.form)
    return layout.calls, forms


def _only_joins(group: Fused) -> bool:
    root = group.root
    is_plain = root.applies(Concatenation) and group.recipe.program == IDENTITY
    return is_plain and all(each.dtype == root.dtype for each in root.inputs)


def _parts(joined: Node) -> list[tuple[Node, Node]]:
    """Each input of a concatenation, and the view of the result that it fills."""
    parts, axis, start = [], joined.detail.axis, 0
    for node in joined.inputs:
        parts.append((node, narrow(joined, axis, start, node.shape[axis])))
        start += node.shape[axis]
    return parts


class _Layout:
    def __init__(
        self, groups: Sequence[Fused], nodes: Sequence[Node], inputs: dict[Node, Location], evaluate: Evaluator
    ) -> None:
        self.calls: list[Call] = []
        self._locations, self._evaluate = dict(inputs), evaluate
        self._stored = {group.root for group in groups}
        self._homes: dict[Node, _Home] = {}
        self._viewers = {node.inputs[0]: node for node in nodes if node.kind in ("transpose", "reshape")}

    def offer(self, node: Node, whole: Location | Buffer | Node) -> None:
        views = []
        while is_invertible(node) and not isinstance(whole, Buffer):
            views.append(node)
            node = node.inputs[0]
        if node in self._stored:
            self._homes.setdefault(node, _Home(whole, views))

    def add(self, group: Fused) -> None:
        arrays = tuple([self._locate(node) for node in group.arrays])
        result = self._locations.get(group.root) or self._place(group.root, _natural_order(group, arrays))
        if _only_joins(group):
            for node, part in _parts(group.root):
                self.deliver(node, self._locate(part))
        else:
            self.calls.append(Call(group, result, arrays))

    def deliver(self, node: Node, location: Location) -> None:
        if node.size and not (found := self._locate(node)).coincides(location):
            self.calls.append(Call(copy_of(node), location, (found,)))

    def as_it_lies(self, node: Node, buffer: Buffer) -> Location:
        order = order_of(node.shape, self._locate(node).form.strides)
        return Location(buffer, 0, dense_form(node.dtype, node.shape, order))

    def _locate(self, node: Node) -> Location:
        views = []
        while node not in self._locations and node.kind in VIEWS:
            views.append(node)
            node = node.inputs[0]
        location = self._locations.get(node) or self._fold(node)
        for view in reversed(views):
            location = self._locations[view] = location.through(view) or self._reshape_by_copying(view)
        return location

    def _fold(self, node: Node) -> Location:
        stored = folded(node, self._evaluate)
        location = self._locations[node] = Location(Buffer(stored=stored), 0, stored.form)
        return location

    def _reshape_by_copying(self, view: Node) -> Location:
        if view.is_constant:
            return self._fold(view)
        (source,) = view.inputs
        copy = _new(source, None)
        self.deliver(source, copy)
        return copy._replace(form=dense_form(view.dtype, view.shape))

    def _place(self, node: Node, order: Order) -> Location:
        if node not in self._locations:
            self._locations[node] = self._at_home(node, order) or _new(node, self._viewable_order(node, order))
        return self._locations[node]

    def _at_home(self, node: Node, order: Order) -> Location | None:
        if node not in self._homes:
            return None
        whole, views = self._homes[node]
        location: Location | None
        if isinstance(whole, Location):
            location = whole
        elif isinstance(whole, Buffer):
            location = Location(whole, 0, dense_form(node.dtype, node.shape, self._viewable_order(node, order)))
        else:
            for view in reversed(views):
                order = tuple(map(view.detail.index, order) if view.kind == "transpose" else range(len(view.shape)))
            self._place(whole.inputs[0] if whole.kind == "slice" else whole, order)
            location = self._locate(whole)
        for view in views:
            stand_in = Node("input", (), view.shape, view.dtype)
            location = location and location.through(undone(view, stand_in))
        return location

    def _viewable_order(self, node: Node, order: Order) -> Order:
        """Another order, if this one would make a later reshape a copy."""
        form, axes = dense_form(node.dtype, node.shape, order), tuple(range(len(order)))
        view = self._viewers.get(node)
        if view and view.kind == "transpose" and (seen := seen_through(view, form)):
            form, axes, view = seen[1], view.detail, self._viewers.get(view)
        return axes if view and not seen_through(view, form) else order


def _new(node: Node, order: Order | None) -> Location:
    return Location(Buffer(node.size * node.dtype.itemsize), 0, dense_form(node.dtype, node.shape, order))


def _natural_order(group: Fused, arrays: Sequence[Location]) -> Order:
    """What the operator would choose, but convolutions turn to channels last, and those after them follow."""
    outcome = checked(group.recipe, tuple([array.form for array in arrays])).outcome
    problem = outcome.problem
    if problem.driver in ("conv", "deconv") and outcome.shape[1] >= _LEAST_CHANNELS_LAST * problem.groups:  # type: ignore[attr-defined]
        return channel_order(len(outcome.shape), True)
    return outcome.order
