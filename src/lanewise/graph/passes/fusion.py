"""Gathers nodes into calls: at most one operator, and an elementwise program that runs on its result in registers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.api.arrays import as_numbers
from lanewise.api.preparation import Recipe, ScalePlaces
from lanewise.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, UINT8
from lanewise.core.program import IDENTITY, Instruction
from lanewise.graph.nodes import BOOL, TRUTHS, VIEWS, Node, constant_node
from lanewise.graph.views import along, bitcast, broadcast
from lanewise.primitives.reorder import Reorder
from lanewise.runtime.memory import ArrayForm

_MOST_NODES = 64
_MOST_ARRAYS = 12
"""Each takes a pointer, and there are only so many registers."""
_COPY = Reorder()
_BOUNDS = {"clip_below": "at_least", "maximum": "at_least", "clip_above": "at_most", "minimum": "at_most"}
_USUAL_BOUNDS = ("-1.0", "0.0", "1.0", "6.0")
"""These are compiled in."""


class Fused(NamedTuple):
    """A call that stores `root`. Its last `constants` arrays never change."""

    root: Node
    recipe: Recipe
    arrays: tuple[Node, ...]
    constants: int
    name: str


def copy_of(node: Node) -> Fused:
    return Fused(
        node, Recipe(_COPY, IDENTITY, (0,), None, (), None, real=FLOAT32), (node,), int(node.is_constant), "copy"
    )


class _Group:
    def __init__(self, root: Node) -> None:
        self.root, self.arrays = root, 1
        self.operator: Node | None = None
        self.members: list[Node] = []
        """From the root backwards."""
        self.add(root)

    def add(self, node: Node) -> None:
        if _is_operator(node):
            self.operator = node
        else:
            self.members.append(node)
            self.arrays += sum([each.kind != "number" for each in node.inputs]) - 1

    def can_take(self, node: Node) -> bool:
        root = self.root
        is_exact = node.dtype == node.real or node.kind in TRUTHS
        if not (is_exact or (node.dtype in (BFLOAT16, FLOAT16) and node.kind != "convert")):
            return False
        if node.shape != root.shape or node.real != root.real or node.kind == "quantize":
            return False
        if _is_operator(node):
            return self.operator is None
        return len(self.members) < _MOST_NODES and self.arrays < _MOST_ARRAYS


def _is_operator(node: Node) -> bool:
    return node.kind == "apply" or (node.kind == "dequantize" and node.detail.group_size is not None)


def _reads_quantized(node: Node, argument: Node) -> bool:
    """A product takes narrow factors as they are, however many others use them."""
    return argument.kind == "dequantize" and argument.inputs[0].dtype.bits <= 8 and hasattr(node.detail, "result_axes")


def fuse(nodes: Sequence[Node], outputs: Sequence[Node]) -> list[Fused]:
    """A node joins its users if they are all in one group. Otherwise it is stored."""
    wanted_by: dict[Node, _Group | None] = dict.fromkeys(outputs)
    groups: list[_Group] = []
    for node in reversed(nodes):
        if node.kind == "input" or node not in wanted_by:
            continue
        if node.kind in VIEWS:
            wanted_by[node.inputs[0]] = None
            continue
        group = wanted_by[node]
        if group and group.can_take(node):
            group.add(node)
        else:
            groups.append(group := _Group(node))
        fusable = () if _is_operator(node) else node.inputs if node.is_elementwise else node.inputs[:1]
        for each in node.inputs:
            if each in fusable:
                wanted_by[each] = group if wanted_by.get(each, group) is group else None
            else:
                wanted_by.update(dict.fromkeys(each.inputs if _reads_quantized(node, each) else (each,)))
    return [_CallBuilder(group).finish() for group in reversed(groups)]


class _CallBuilder:
    def __init__(self, group: _Group) -> None:
        self.root, members = group.root, group.members[::-1]
        self.quantizing = members.pop() if group.root.kind == "quantize" else None
        self.program: list[Instruction] = []
        self.places: dict[Node, int] = {}
        self.operands: list[Node] = []
        self.numbers: list[float] = []
        self.operator, self.names = group.operator, [node.kind for node in group.members[::-1]]
        self.result = group.operator or self._source(members)
        for node in members:
            self.places[node] = self._compute(node)
        if not members:
            self._read(self.result)

    def _source(self, members: Sequence[Node]) -> Node:
        """With no operator, the largest array streams through a copy."""
        inner = set(members)
        arrays = [each for node in members for each in node.inputs if each not in inner] or self.root.inputs[:1]
        return max(arrays, key=lambda each: (each.kind != "number", each.size, not each.is_constant))

    def _emit(self, operation: str, *arguments: int) -> int:
        self.program.append(Instruction(operation, arguments))
        return len(self.program) - 1

    def _read(self, node: Node) -> int:
        if node not in self.places:
            if node is self.result:
                self.places[node] = self._emit("result")
            elif node.kind == "number":
                self.places[node] = self._emit("number", len(self.numbers))
                self.numbers.append(node.detail)
            else:
                self.places[node] = self._emit("operand", len(self.operands))
                self.operands.append(_readable(node))
        return self.places[node]

    def _compute(self, node: Node) -> int:
        if node.kind == "dequantize":
            axis, rank = node.detail.axis, len(node.shape)
            value = self._read(node.inputs[0])
            for operation, levels in reversed(list(zip(("multiply", "subtract"), node.inputs[1:], strict=False))):
                value = self._emit(operation, value, self._read(levels if axis is None else along(levels, axis, rank)))
            return value
        if node.kind in _BOUNDS and (bound := node.inputs[1]).kind == "number" and not math.isnan(bound.detail):
            x, is_usual = self._read(node.inputs[0]), repr(bound.detail) in _USUAL_BOUNDS
            limit = self._emit("constant", int(bound.detail)) if is_usual else self._read(bound)
            return self._emit(_BOUNDS[node.kind], x, limit)
        arguments = [self._read(each) for each in node.inputs]
        if node.kind == "convert":
            return arguments[0]
        if node.kind == "add" and all(self.program[place].operation in TRUTHS for place in arguments):
            arguments[0] = self._emit("multiply", arguments[0], self._emit("constant", 1))  # or they would be truths
        return self._emit(node.kind, *arguments)

    def finish(self) -> Fused:
        root, node = self.root, self.operator
        scaled: list[Node | None] = []
        if node is None:
            operator, arguments = _COPY, [broadcast(_readable(self.result), root.shape)]
        elif node.kind == "dequantize":
            operator, arguments, scaled = _COPY, [node.inputs[0]], [node]
        else:
            operator, scaled = node.detail, [each if _reads_quantized(node, each) else None for each in node.inputs]
            arguments = [q.inputs[0] if q else each for each, q in zip(node.inputs, scaled, strict=True)]
        numbers = [_numbers_node(self.numbers)] if self.numbers else []
        scales = [levels for each in (*scaled, self.quantizing) if each for levels in each.inputs[1:]]
        arrays = sorted(dict.fromkeys([*arguments, *self.operands, *scales, *numbers]), key=lambda a: a.is_constant)
        place = arrays.index

        def scale_places(each: Node | None) -> ScalePlaces | None:
            if each is None:
                return None
            scale, *zero_point = map(place, each.inputs[1:])
            return ScalePlaces(scale, zero_point[0] if zero_point else None, *each.detail)

        recipe = Recipe(
            operator,
            tuple(self.program),
            arguments=tuple(map(place, arguments)),
            bias=None,
            operands=tuple(map(place, self.operands)),
            numbers=place(numbers[0]) if numbers else None,
            dtype=UINT8 if root.dtype == BOOL and root.is_elementwise else root.dtype,
            scalings=tuple(map(scale_places, scaled)) if any(scaled) else (),
            result_scaling=scale_places(self.quantizing),
            real=root.real,
        )
        names = [type(node.detail).__name__ if node.kind == "apply" else node.kind] if node else []
        return Fused(root, recipe, tuple(arrays), sum([a.is_constant for a in arrays]), " + ".join(names + self.names))


def _readable(node: Node) -> Node:
    return bitcast(node, UINT8) if node.dtype == BOOL else node


def _numbers_node(numbers: Sequence[float]) -> Node:
    (array,) = as_numbers(tuple(numbers))
    return constant_node(array.tobytes(), ArrayForm.of(array), lambda: array)
