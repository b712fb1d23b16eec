"""Recognises GELU, softmax, layer and RMS norm and attention where a model spells them out.

Each matcher is given the last node of a pattern, and gives what stands for the whole, or None.
"""

import math
from collections.abc import Callable

from lanewise.core.dtypes import ARITHMETIC, UINT8
from lanewise.graph.nodes import BOOL, Node, elementwise
from lanewise.graph.recording import applied
from lanewise.graph.views import bitcast, swap_last_axes
from lanewise.primitives.attention import ScaledDotProduct
from lanewise.primitives.matmul import MatrixProduct
from lanewise.primitives.norms import LayerNorm
from lanewise.primitives.reduction import Reduce, Softmax

_MOST_FACTORS = 8


def _inputs(node: Node | None, kind: str) -> tuple[Node, ...]:
    """None if it is another kind of node, or one that is rounded to a narrow type."""
    return node.inputs if node and node.kind == kind and node.dtype in ARITHMETIC else ()


def _argument(node: Node | None, kind: str) -> Node | None:
    return next(iter(_inputs(node, kind)), None)


def _either_way(node: Node | None, kind: str) -> list[tuple[Node, ...]]:
    pair = _inputs(node, kind)
    return [pair, pair[::-1]] if pair else []


def _factors(node: Node | None) -> tuple[float, list[Node]]:
    """A product as a number and the other factors."""
    coefficient, others, pending = 1.0, [], [node] if node else []
    for _ in range(2 * _MOST_FACTORS):
        if not pending:
            break
        each = pending.pop()
        if each.kind == "number":
            coefficient *= each.detail
        elif pair := _inputs(each, "multiply"):
            pending += pair
        elif (pair := _inputs(each, "divide")) and pair[1].kind == "number" and pair[1].detail:
            coefficient /= pair[1].detail
            pending.append(pair[0])
        else:
            others.append(each)
    return coefficient, others + pending


def _is_product(node: Node | None, coefficient: float, others: list[Node]) -> bool:
    """Models spell these numbers with seven digits or so."""
    found, factors = _factors(node)
    return factors == others and math.isclose(found, coefficient, rel_tol=2e-7)


def _scaled(node: Node) -> tuple[float, Node]:
    coefficient, others = _factors(node)
    return (coefficient, others[0]) if len(others) == 1 and others[0].shape == node.shape else (1.0, node)


def _plus_number(node: Node | None) -> tuple[Node | None, float]:
    return next(((a, b.detail) for a, b in _either_way(node, "add") if b.kind == "number"), (node, 0.0))


def _gelu(node: Node) -> Node | None:
    coefficient, others = _factors(node)
    for x, gate in [others, others[::-1]] if coefficient == 0.5 and len(others) == 2 else ():
        curve, one = _plus_number(gate)
        if one != 1 or x.shape != node.shape:
            continue
        if _is_product(_argument(curve, "erf"), math.sqrt(0.5), [x]):
            return elementwise("gelu", [x], node.dtype, node.real)
        slope, inner = _factors(_argument(curve, "tanh"))
        if len(inner) == 1 and math.isclose(slope, math.sqrt(2 / math.pi), rel_tol=2e-7):
            if any(a is x and _is_product(b, 0.044715, [x, x, x]) for a, b in _either_way(inner[0], "add")):
                return elementwise("gelu_tanh", [x], node.dtype, node.real)
    return None


def _reduced(node: Node | None, operation: str) -> tuple[Node | None, set[int]]:
    """What a reduction that keeps its axes reads, and along which."""
    source = _argument(node, "apply")
    if not (node and source and node.applies(Reduce) and node.detail.operation == operation and node.detail.keepdims):
        return None, set()
    rank, axes = len(source.shape), node.detail.axes
    return source, {axis % rank for axis in (range(rank) if axes is None or not rank else axes)}


def _less_its_own(node: Node | None, operation: str, axes: set[int]) -> Node | None:
    """The `x` of `x - reduce(x)`."""
    pair = _inputs(node, "subtract")
    return pair[0] if pair and _reduced(pair[1], operation) == (pair[0], axes) else None


def _softmax(node: Node) -> Node | None:
    exponential, total = node.inputs
    source, axes = _reduced(total, "sum")
    if source is not exponential or len(axes) != 1:
        return None
    x = _less_its_own(_argument(exponential, "exp"), "max", axes)
    return x and applied(Softmax(min(axes), False), [x], node)


def _log_softmax(node: Node) -> Node | None:
    shifted, logarithm = node.inputs
    exponential, axes = _reduced(_argument(logarithm, "log"), "sum")
    if _argument(exponential, "exp") is not shifted or len(axes) != 1:
        return None
    x = _less_its_own(shifted, "max", axes)
    return x and applied(Softmax(min(axes), True), [x], node)


def _norm(node: Node) -> Node | None:
    reciprocals = [(a, _inputs(b, "divide")) for a, b in _either_way(node, "multiply")]
    quotients = [(a, pair[1]) for a, pair in reciprocals if pair and pair[0].kind == "number" and pair[0].detail == 1]
    for numerator, deviation in [node.inputs] if node.kind == "divide" else quotients:
        variance, eps = _plus_number(_argument(deviation, "sqrt"))
        (squares, axes), (source, own_axes) = _reduced(variance, "mean"), _reduced(variance, "var")
        axes, rank = axes or own_axes, len(node.shape)
        if not axes or axes != set(range(rank - len(axes), rank)) or not eps >= 0:
            continue
        x = _less_its_own(numerator, "mean", axes)
        if (x and x is source) or _inputs(squares, "multiply") == (numerator, numerator):
            operator = LayerNorm(("x",), eps, x is None, node.shape[-len(axes) :])
            return applied(operator, [x or numerator], node)
    return None


def _product_inputs(node: Node, kind: type) -> tuple[Node, ...]:
    return _inputs(node, "apply") if node.applies(kind) else ()


def _is_number(node: Node, value: float) -> bool:
    return node.kind == "number" and node.detail == value


def _attention(node: Node) -> Node | None:
    if not node.applies(MatrixProduct):
        return None
    weights, v = node.inputs
    guard = _inputs(weights, "where")  # PyTorch's export clears the rows that see no key
    if guard and guard[0].kind == "not_equal" and set(guard[0].inputs) == {guard[2]} and _is_number(guard[1], 0):
        weights = guard[2]
    if (
        not _product_inputs(weights, Softmax)
        or weights.detail.is_log
        or weights.detail.axis not in (-1, len(v.shape) - 1)
    ):
        return None
    (scores,) = weights.inputs
    readings = [(scores,), *_either_way(scores, "add")]
    if (choice := _inputs(scores, "where")) and choice[0].dtype in (BOOL, UINT8) and _is_number(choice[2], -math.inf):
        readings = [(choice[1], bitcast(choice[0], BOOL))]
    elif any(each.dtype == BOOL for each in scores.inputs):
        return None
    for scaled, *mask in readings:
        scale, product = _scaled(scaled)
        pair = _product_inputs(product, MatrixProduct)
        if pair and product.shape == scores.shape and min(len(each.shape) for each in pair) > 1:
            (q_scale, q), (k_scale, k) = map(_scaled, pair)
            if math.isfinite(scale := scale * q_scale * k_scale) and all(each.kind != "number" for each in mask):
                return applied(ScaledDotProduct(bool(mask), False, scale), [q, swap_last_axes(k), v, *mask], node)
    return None


MATCHERS: dict[str, tuple[Callable[[Node], Node | None], ...]] = {
    "multiply": (_gelu, _norm),
    "divide": (_gelu, _softmax, _norm),
    "subtract": (_log_softmax,),
    "apply": (_attention,),
}
