"""Moves elementwise nodes toward the operator that feeds them: past views, and as scales into constant weights."""

from collections import Counter
from collections.abc import Sequence

from lanewise.graph.nodes import Node, count_uses, elementwise, rewritten
from lanewise.graph.views import along, reshape, transpose, undone
from lanewise.primitives.conv import Convolution
from lanewise.primitives.matmul import InnerProduct

_MOVING = ("transpose", "reshape")


def absorb(nodes: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
    uses = count_uses(nodes, outputs)

    def rule(node: Node, old: Node) -> Node:
        node = _absorbed(node, uses) if node.is_elementwise else node
        uses[node] = uses[old]
        return node

    return rewritten(nodes, outputs, rule)


def _absorbed(node: Node, uses: Counter[Node]) -> Node:
    own = [each for each in node.inputs if uses[each] <= 1 and each.shape == node.shape and not each.is_constant]
    if own and all(each.kind in _MOVING for each in own):
        return _before_view(node, own[0], uses) or node
    if len(own) == 1 and node.kind in ("multiply", "divide", "add") and own[0].dtype == own[0].real == node.real:
        first, second = node.inputs if node.kind == "divide" or own[0] is node.inputs[0] else node.inputs[::-1]
        if first is own[0] and second.is_constant:
            found = _shifted(first, second) if node.kind == "add" else _scaled(first, node.kind, second, uses)
            return found.stored_as(node.dtype) if found else node
    return node


def _before_view(node: Node, view: Node, uses: Counter[Node]) -> Node | None:
    producer = view
    while producer.kind in _MOVING and uses[producer] <= 1:
        (producer,) = producer.inputs
    if uses[producer] > 1 or not (producer.kind == "apply" or producer.is_elementwise):
        return None
    (source,), inputs = view.inputs, []
    for each in node.inputs:
        shape = each.shape[next((axis for axis, size in enumerate(each.shape) if size != 1), len(each.shape)) :]
        if each is view:
            inputs.append(source)
        elif not shape or (
            view.kind == "reshape" and shape == view.shape[-len(shape) :] == source.shape[-len(shape) :]
        ):
            inputs.append(reshape(each, shape))
        elif view.kind == "transpose" or each.shape == view.shape:
            inputs.append(undone(view, reshape(each, (1,) * (len(view.shape) - len(each.shape)) + each.shape)))
        else:
            return None
    moved = _absorbed(node.with_inputs(inputs, source.shape), uses)
    return transpose(moved, view.detail) if view.kind == "transpose" else reshape(moved, view.shape)


def _like(node: Node, kind: str, *inputs: Node) -> Node:
    return elementwise(kind, inputs, node.real, node.real)


def _with_constant(node: Node) -> tuple[Node, Node] | None:
    """The two sides of `x + constant` or `x - constant`."""
    if node.kind not in ("add", "subtract"):
        return None
    x, constant = node.inputs[::-1] if node.kind == "add" and node.inputs[0].is_constant else node.inputs
    return (x, constant) if constant.is_constant and x.shape == node.shape and x.dtype == x.real == node.real else None


def _shifted(node: Node, shift: Node) -> Node | None:
    """`product + bias + shift` as one sum, where both are for each channel."""
    sides = _with_constant(node)
    if not (sides and _is_per_channel(*sides) and _is_per_channel(sides[0], shift)):
        return None
    return _like(node, "add", sides[0], _like(node, node.kind, shift, sides[1]))


def _scaled(node: Node, kind: str, scale: Node, uses: Counter[Node]) -> Node | None:
    """A product and any biases, with a scale for each channel moved into them. A residual in between stops it."""
    if uses[node] > 1:
        return None
    if sides := _with_constant(node):
        inner, bias = _scaled(sides[0], kind, scale, uses), _like(node, kind, sides[1], scale)
        bias = _like(node, "negative", bias) if node.kind == "subtract" else bias
        return inner and (_shifted(inner, bias) or _like(node, "add", inner, bias))
    if not _is_per_channel(node, scale):
        return None
    x, weight = node.inputs
    if not weight.is_constant or weight.kind == "dequantize" or weight.dtype != node.real:
        return None
    return node.with_inputs([x, _like(node, kind, weight, along(scale, 0, len(weight.shape)))])


def _is_per_channel(product: Node, vector: Node) -> bool:
    if not product.applies((Convolution, InnerProduct)):
        return False
    axis = 1 - len(product.shape) if product.applies(Convolution) else -1
    return len(vector.shape) >= -axis and vector.size == vector.shape[axis] == product.shape[axis]
