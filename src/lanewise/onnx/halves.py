"""Keeps float16 values in float32 from node to node, as ONNX Runtime does. Models rely on it: a square overflows."""

import functools
from collections.abc import Callable, Sequence

from lanewise.onnx import types
from lanewise.onnx.nodes import Node
from lanewise.onnx.operators import Operator
from lanewise.onnx.operators.conversions import cast

HALF = "tensor(float16)"
_READ_NARROW_WEIGHTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")


def _cast(source: int, result: int, kind: str) -> Node:
    return Node("Cast", "", functools.partial(cast, to=types.CODES[kind]), (source,), (result,), "native")


def widened(
    node: Node, operator: Operator, kinds: Sequence[str], wide: dict[int, int], new: Callable[[str], int]
) -> list[Node]:
    """The node on the `wide` twins of its values, with the casts around it. Those that nothing needs never run."""
    halves = [value for value in node.inputs if kinds[value] == HALF]
    if not halves or node.place != "native" or (operator.gives and operator.kind != "movement"):
        return [node]
    if operator.kind == "movement" and not all(value in wide for value in halves):
        return [node]
    nodes, inputs, outputs = [], list(node.inputs), list(node.outputs)
    for position, value in enumerate(node.inputs):
        if kinds[value] == HALF and value not in wide and not (position == 1 and node.operator in _READ_NARROW_WEIGHTS):
            wide[value] = new(types.FLOAT)
            nodes.append(_cast(value, wide[value], types.FLOAT))
        inputs[position] = wide.get(value, value)
    narrowed = []
    for position, value in enumerate(node.outputs):
        if kinds[value] == HALF:
            outputs[position] = wide[value] = new(types.FLOAT)
            narrowed.append(_cast(wide[value], value, HALF))
    return [*nodes, node._replace(inputs=tuple(inputs), outputs=tuple(outputs)), *narrowed]
