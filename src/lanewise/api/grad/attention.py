"""The gradients of fused attention."""

from numpy.typing import ArrayLike

from lanewise.api.arrays import Array, as_array
from lanewise.api.attending import read_attention
from lanewise.api.dispatch import call_function
from lanewise.api.grad.parts import gradients_in
from lanewise.api.operators import flag
from lanewise.core.layout import Order, order_of
from lanewise.primitives.attention_gradient import AttentionGradient


def attention_backward(
    dy: ArrayLike,
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    mask_gradient: bool = False,
) -> tuple[Array, ...]:
    """The gradients of `q`, `k` and `v`, and with `mask_gradient` of an additive mask, each laid out as its argument.

    It needs nothing from the forward call.
    """
    forward, given = read_attention(q, k, v, mask, is_causal, scale)
    if flag("mask_gradient", mask_gradient) and mask is None:
        raise ValueError("mask_gradient is True, but there is no mask")
    arrays = dict(zip(forward.names, map(as_array, forward.names, given), strict=True))
    wanted = {name: array for name, array in arrays.items() if name != "mask" or mask_gradient}
    orders = tuple(map(_with_dense_rows, wanted.values()))
    flat = call_function(AttentionGradient(forward, orders), (dy, *arrays.values()), None, None, None, None)
    stored = {name: array.transpose(order) for (name, array), order in zip(wanted.items(), orders, strict=True)}
    gradients = zip(gradients_in(flat, stored).values(), orders, strict=True)
    return tuple(gradient.transpose(tuple(map(order.index, range(len(order))))) for gradient, order in gradients)


def _with_dense_rows(array: Array) -> Order:
    return (*order_of(array.shape[:-1], array.strides[:-1]), array.ndim - 1) if array.ndim else ()
