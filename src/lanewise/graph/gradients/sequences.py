"""Attention and recurrent networks."""

from typing import Any

from lanewise.api.dispatch import call_function
from lanewise.api.grad.attention import attention_backward
from lanewise.api.grad.recurrent import network_gradients
from lanewise.graph.gradients.rules import Call, rule
from lanewise.graph.traced import Traced
from lanewise.graph.views import inverse
from lanewise.primitives.attention import ScaledDotProduct
from lanewise.primitives.flat_results import flat_size, flat_slices
from lanewise.primitives.recurrent import Recurrent


def _as_stored(array: Traced) -> Traced:
    """Heads are mostly a transposed view, whose gradient is then transposed back."""
    return Traced(array.node, inverse(array.node.detail)) if array.node.kind == "transpose" else array


@rule(ScaledDotProduct)
def _attention(call: Call, dy: Any) -> list[Any]:
    options = {"is_causal": call.operator.is_causal, "scale": call.operator.scale}
    arrays: list[Any] = list(map(_as_stored, call.inputs))
    gradients = attention_backward(dy, *arrays, mask_gradient=any(call.wanted[3:]), **options)
    return [*gradients, None][: len(arrays)]


def _recurrent_with_tape(call: Call) -> list[Any]:
    tape = call_function(call.operator._replace(keeps_tape=True), call.inputs, None, None, None, None)
    return [tape[tape.size - flat_size(call.operator.result_shapes(call.inputs[0].shape)) :], tape]


@rule(Recurrent, forward=_recurrent_with_tape)
def _recurrent(call: Call, dy: Any) -> list[Any]:
    operator = call.operator._replace(keeps_tape=True)
    parts = flat_slices(operator.result_shapes(call.inputs[0].shape))
    cotangents = {name: dy[part].reshape(shape) for name, (part, shape) in parts.items()}
    arrays = dict(zip(operator.names, call.inputs, strict=True))
    wanted = [name for name, is_wanted in zip(arrays, call.wanted, strict=True) if is_wanted]
    gradients = network_gradients(operator, cotangents, call.saved[0], arrays, wanted)
    return [gradients.get(name) for name in arrays]
