"""Computes only the part of a node that is read, as when a classifier takes one token of a transformer's last layer."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.graph.nodes import Node, rewritten
from lanewise.graph.views import narrow
from lanewise.primitives.attention import ScaledDotProduct
from lanewise.primitives.matmul import InnerProduct
from lanewise.primitives.norms import LayerNorm


class _Part(NamedTuple):
    axis: int
    """Counted from the end, as broadcasting does."""
    start: int
    size: int


def trim(nodes: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
    """A node shrinks if all its users read the same part of it."""
    if not any(node.kind == "slice" for node in nodes):
        return list(outputs)
    wanted: dict[Node, _Part | None] = dict.fromkeys(outputs)
    reads: dict[Node, list[_Part | None]] = {}
    for node in reversed(nodes):
        parts = _parts_read(node, wanted[node])
        if parts:
            reads[node] = parts
        if not parts or node.kind == "slice":
            wanted[node] = None
        for each, part in zip(node.inputs, parts or [None] * len(node.inputs), strict=True):
            wanted[each] = part if wanted.get(each, part) == part else None

    def rule(node: Node, old: Node) -> Node:
        if old not in reads:
            return node
        inputs = [
            narrow(each, *part) if part and each.shape == former.shape else each
            for each, former, part in zip(node.inputs, old.inputs, reads[old], strict=True)
        ]
        shape, own = list(node.shape), wanted[old]
        if own is None:
            return inputs[0]
        shape[own.axis] = own.size
        return node.with_inputs(inputs, tuple(shape))

    return rewritten(nodes, outputs, rule)


def _parts_read(node: Node, part: _Part | None) -> list[_Part | None]:
    """Of each input, for this part of a node. There are none if the node cannot shrink."""
    if node.kind == "slice":
        sides = zip(range(-len(node.shape), 0), node.detail, node.shape, node.inputs[0].shape, strict=True)
        cuts = [
            (_Part(axis, start, size), step) for axis, (start, step), size, all_ in sides if size < all_ or step != 1
        ]
        return [cuts[0][0]] if len(cuts) == 1 and cuts[0][1] == 1 and node.size else []
    return [_Part(axis, *part[1:]) if axis else None for axis in _source_axes(node, part.axis)] if part else []


def _source_axes(node: Node, axis: int) -> list[int | None]:
    """The axis of each input that runs along this axis of a node."""
    rank = len(node.shape)
    alike = [axis if len(each.shape) >= -axis and each.shape[axis] > 1 else None for each in node.inputs]
    if node.is_elementwise:
        return alike
    if node.kind == "transpose":
        return [node.detail[axis] - rank]
    if node.kind == "reshape":
        shape, ending = node.inputs[0].shape, (node.shape[axis], math.prod(node.shape[axis:]))
        return [each for each in range(-len(shape), 0) if (shape[each], math.prod(shape[each:])) == ending]
    if node.kind != "apply" or node.inputs[0].kind == "dequantize":  # a slice would hide that it is quantised
        return []
    if node.applies(InnerProduct) and axis < -1:
        return [axis, None]
    if node.applies(LayerNorm):
        _, *parameters = node.inputs
        normalised = node.detail.normalized_shape or (parameters[0].shape if parameters else node.shape[-1:])
        return [axis, *[None] * len(parameters)] if axis < -len(normalised) else []
    if node.applies(ScaledDotProduct) and axis == -2 and not node.detail.is_causal:
        return [axis, None, None, *alike[3:]]
    return []
