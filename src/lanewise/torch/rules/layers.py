"""Products, convolutions, pools and attention."""

from collections.abc import Sequence
from typing import Any

from lanewise.api.attending import attention
from lanewise.api.functions import adaptive_avg_pool, avg_pool, conv, linear, matmul, max_pool
from lanewise.api.resampling import conv_transpose
from lanewise.core.layout import channel_order
from lanewise.graph import Traced
from lanewise.torch.rules.table import require_floats, rule, working_type

type Ints = Sequence[int]


def ints(values: Ints | int) -> Any:
    """ATen lets a list of one stand for every axis."""
    return values if isinstance(values, int) else values[0] if len(values) == 1 else tuple(values)


def channels_last(y: Traced) -> Traced:
    """Where PyTorch leaves the layout to us, this is the one that the next convolution wants."""
    return Traced(y.node, channel_order(y.ndim, True))


@rule("mm bmm mv dot")
def _product(a: Any, b: Any) -> Any:
    require_floats(a, b)
    return matmul(a, b)


@rule("addmm baddbmm addmv")
def _product_and_sum(c: Any, a: Any, b: Any, beta: float, alpha: float) -> Any:
    require_floats(c, a, b)
    if alpha == beta == 1 and b.ndim == 2 and c.shape == b.shape[1:]:
        return linear(a, b.T, c)
    if alpha == 0:
        raise ValueError("alpha is 0")
    y = matmul(a, b, dtype=working_type(a.dtype))
    y = y if alpha == 1 else y * float(alpha)
    return y if beta == 0 else y + (c if beta == 1 else c * float(beta))


def convolution_options(stride: Ints, padding: Ints, dilation: Ints, groups: int) -> dict[str, Any]:
    return {"stride": ints(stride), "padding": ints(padding), "dilation": ints(dilation), "groups": groups}


@rule("convolution")
def _convolution(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    extra: Ints,
    groups: int,
) -> Any:
    require_floats(x, weight, bias)
    options = convolution_options(stride, padding, dilation, groups)
    if transposed:
        return channels_last(conv_transpose(x, weight, bias, output_padding=ints(extra), **options))
    return channels_last(conv(x, weight, bias, **options))


def pool_options(kernel: Ints, stride: Ints, padding: Ints, ceil_mode: bool) -> dict[str, Any]:
    sizes = {"kernel_size": kernel, "stride": stride or kernel, "padding": padding}
    return {name: ints(each) for name, each in sizes.items()} | {"ceil_mode": bool(ceil_mode)}


def batched(rank: int, function: Any, *arrays: Traced, **options: Any) -> Any:
    """A pool's input may lack the batch axis."""
    require_floats(*arrays)
    if arrays[0].ndim == rank + 2:
        return function(*arrays, **options)
    return function(*(each[None] for each in arrays), **options)[0]


def _define_pools(rank: int) -> None:
    @rule(f"max_pool{rank}d_with_indices")
    def _(x: Traced, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool) -> Any:
        options = pool_options(kernel, stride, padding, ceil_mode)
        return batched(rank, max_pool, x, dilation=ints(dilation), **options), None

    @rule(f"avg_pool{rank}d")
    def _(x: Traced, kernel: Ints, stride: Ints, padding: Ints, ceil_mode: bool, counts: bool, divisor: Any) -> Any:
        if divisor is not None:
            raise ValueError("it has a divisor_override")
        options = pool_options(kernel, stride, padding, ceil_mode)
        return batched(rank, avg_pool, x, count_include_pad=bool(counts), **options)

    rule(f"_adaptive_avg_pool{rank}d")(lambda x, size: batched(rank, adaptive_avg_pool, x, output_size=ints(size)))


_define_pools(2)
_define_pools(3)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(q: Any, k: Any, v: Any, dropout: float, is_causal: bool, mask: Any, scale: float | None) -> Any:
    require_floats(q, k, v, mask)
    if dropout:
        raise ValueError("it has dropout")
    return attention(q, k, v, mask, is_causal=is_causal, scale=scale), None
