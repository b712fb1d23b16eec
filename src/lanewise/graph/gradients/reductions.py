"""Gradients of reductions and softmax."""

from typing import Any

from lanewise.api.grad.reductions import reduce_gradient, softmax_gradient
from lanewise.graph.gradients.rules import Call, rule
from lanewise.primitives.reduction import Reduce, Softmax


@rule(Reduce)
def _reduce(call: Call, dy: Any) -> list[Any]:
    operation, axes, _, p = call.operator
    return [reduce_gradient(dy, call.inputs[0], call.output, operation, axes, p=p)]


@rule(Softmax)
def _softmax(call: Call, dy: Any) -> list[Any]:
    return [softmax_gradient(dy, call.output, call.operator.axis, is_log=call.operator.is_log)]
