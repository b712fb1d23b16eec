"""One sweep that merges equal nodes, and puts others in the form that later passes expect."""

from collections.abc import Sequence
from typing import Any

from lanewise.core.dtypes import ARITHMETIC
from lanewise.graph.nodes import Grouping, Node, elementwise, number, rewritten
from lanewise.graph.passes.patterns import MATCHERS
from lanewise.graph.views import along, is_invertible, swap_last_axes
from lanewise.primitives.matmul import InnerProduct, MatrixProduct
from lanewise.primitives.norms import BatchNorm


def simplify(nodes: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
    known: dict[Any, Node] = {}

    def rule(node: Node, _: Node) -> Node:
        if node.kind == "input":
            return node
        key = (node.kind, node.inputs, node.shape, node.dtype, node.real, type(node.detail), node.detail)
        found = known.get(key)
        if found is None:
            found = known[key] = _simplest(node)
        return found

    return rewritten(nodes, outputs, rule)


def _simplest(node: Node) -> Node:
    for matcher in MATCHERS.get(node.kind, ()):
        if node.dtype in ARITHMETIC and (found := matcher(node)):
            return found
    if node.kind == "reshape":
        return _without_merged_batch(node)
    if node.applies(BatchNorm) and "running_mean" in node.detail.names:
        return _batch_norm_as_elementwise(node)
    if node.applies(MatrixProduct) and node.inputs[1].is_constant and len(node.inputs[1].shape) == 2:
        inputs = node.inputs[0], swap_last_axes(node.inputs[1])
        node = Node("apply", inputs, node.shape, node.dtype, InnerProduct(), node.real)
    if hasattr(node.detail, "result_axes"):
        inputs = tuple(map(_dequantized_last, node.inputs))  # type: ignore[assignment]
        return node if inputs == node.inputs else node.with_inputs(inputs)
    return node


def _without_merged_batch(node: Node) -> Node:
    """Exporters merge the batch axes to transpose the last two, which strides may not be able to follow."""
    (swapped,) = node.inputs
    if swapped.kind == "transpose" and swapped.detail == (0, 2, 1) and swapped.inputs[0].kind == "reshape":
        (source,) = swapped.inputs[0].inputs
        if source.shape[-2:] == swapped.inputs[0].shape[1:] and node.shape == (*source.shape[:-2], *swapped.shape[1:]):
            return swap_last_axes(source)
    return node


def _batch_norm_as_elementwise(node: Node) -> Node:
    def compute(kind: str, *inputs: Node) -> Node:
        return elementwise(kind, inputs, node.real, node.real)

    x, *vectors = node.inputs
    given = {name: along(vector, 1, len(x.shape)) for name, vector in zip(node.detail.names[1:], vectors, strict=True)}
    deviation = compute("sqrt", compute("add", given["running_var"], number(node.detail.eps)))
    scale = compute("divide", given.get("weight", number(1)), deviation)
    scaled = compute("multiply", compute("subtract", x, given["running_mean"]), scale)
    return (compute("add", scaled, given["bias"]) if "bias" in given else scaled).stored_as(node.dtype)


def _dequantized_last(node: Node) -> Node:
    """Views a quantised array's values rather than what they stand for, so that a product sees it as quantised."""
    if node.kind == "bitcast" or not (is_invertible(node) or node.kind == "slice"):
        return node
    source = _dequantized_last(node.inputs[0])
    if source.kind != "dequantize":
        return node
    (values, *scales), (axis, group_size) = source.inputs, source.detail
    if axis is not None:
        if node.kind != "transpose":
            return node
        axis, scales = node.detail.index(axis), [_viewed_as(node, each) if group_size else each for each in scales]
    inputs = (_viewed_as(node, values), *scales)
    return Node("dequantize", inputs, node.shape, source.dtype, Grouping(axis, group_size), source.real)


def _viewed_as(view: Node, node: Node) -> Node:
    shape = tuple(node.shape[axis] for axis in view.detail) if view.kind == "transpose" else view.shape
    return Node(view.kind, (node,), shape, node.dtype, view.detail)
