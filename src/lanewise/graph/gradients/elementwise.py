"""Gradients of elementwise nodes, as further elementwise nodes, which fuse like any other."""

from lanewise.api.arrays import as_numbers
from lanewise.api.grad.elementwise import derivative
from lanewise.api.preparation import Recipe
from lanewise.core.dtypes import ARITHMETIC, FLOAT32, UINT8, DType, promote
from lanewise.graph.nodes import BOOL, Node
from lanewise.graph.traced import Traced
from lanewise.graph.views import bitcast
from lanewise.primitives.reorder import Reorder


def _gradient_dtype(node: Node, argument: Node, cotangent: Node) -> DType:
    """Between an operator on narrow floats and the end of its `post`, values are float32 but gradients stay narrow."""
    own = argument.dtype if argument.dtype in ARITHMETIC else FLOAT32
    if node.kind == "convert":
        return own if argument.shape == node.shape else promote([own, cotangent.dtype])
    is_unrounded = own == FLOAT32 and argument.kind != "input"
    return cotangent.dtype if is_unrounded else promote([own, cotangent.dtype])


def elementwise_gradient(node: Node, place: int, cotangent: Node, keeps_zero: bool) -> Node | None:
    """Of one argument, in the node's shape."""
    traced = derivative(node.kind, len(node.inputs), place, keeps_zero)
    if traced is None:
        return None
    operands = [bitcast(each, UINT8) if each.dtype == BOOL else each for each in (node, *node.inputs)]
    recipe = Recipe(
        Reorder(),
        traced.program,
        arguments=(0,),
        bias=None,
        operands=tuple(range(1, 1 + len(operands))),
        numbers=1 + len(operands) if traced.numbers else None,
        dtype=_gradient_dtype(node, node.inputs[place], cotangent),
        real=node.real,
    )
    dy = Traced(cotangent)
    return dy.record(recipe, [dy, *map(Traced, operands), *as_numbers(traced.numbers)]).node
