"""ATen's backward operators, and batch norm in training."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.api.elementwise import where
from lanewise.api.grad import convolution, normalization, pooling
from lanewise.api.grad.attention import attention_backward
from lanewise.api.grad.normalization import Moments
from lanewise.api.grad.reductions import softmax_gradient, take_gradient
from lanewise.torch import saving
from lanewise.torch.rules.elementwise import DType
from lanewise.torch.rules.layers import Ints, batched, channels_last, convolution_options, ints, pool_options
from lanewise.torch.rules.table import require_floats, rule, working_type

Wanted = Sequence[bool]


@rule("convolution_backward")
def _convolution(dy: Any, x: Any, weight: Any, _: Any, *rest: Any) -> Any:
    require_floats(dy, x, weight)
    stride, padding, dilation, is_transposed, extra, groups, wanted = rest
    options = convolution_options(stride, padding, dilation, groups)
    of_input: Any = convolution.conv_transpose_input if is_transposed else convolution.conv_input
    of_weight: Any = convolution.conv_transpose_weight if is_transposed else convolution.conv_weight
    if is_transposed:
        options["output_padding"] = ints(extra)
    return (
        channels_last(of_input(x.shape, weight, dy, **options)) if wanted[0] else None,
        of_weight(x, weight.shape, dy, **options) if wanted[1] else None,
        convolution.conv_bias(dy) if wanted[2] else None,
    )


@rule(saving.max_pool_backward)
def _max_pool(dy: Any, x: Any, rank: int, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: bool) -> Any:
    options = pool_options(kernel, stride, padding, ceil)
    return batched(rank, pooling.max_pool_input, x, dy, dilation=ints(dilation), **options)


def _define_average_pools(rank: int) -> None:
    @rule(f"avg_pool{rank}d_backward")
    def _(dy: Any, x: Any, kernel: Ints, stride: Ints, padding: Ints, ceil: bool, counts: bool, divisor: Any) -> Any:
        if divisor is not None:
            raise ValueError("it has a divisor_override")
        options: Any = pool_options(kernel, stride, padding, ceil) | {"count_include_pad": bool(counts)}
        return batched(rank, lambda x, dy: pooling.avg_pool_input(x.shape, dy, **options), x, dy)

    @rule(f"_adaptive_avg_pool{rank}d_backward")
    def _(dy: Any, x: Any) -> Any:
        return batched(rank, lambda x, dy: pooling.adaptive_avg_pool_input(x.shape, dy), x, dy)


_define_average_pools(2)
_define_average_pools(3)


@rule(saving.attention_backward)
def _attention(dy: Any, q: Any, k: Any, v: Any, is_causal: bool, mask: Any, scale: float | None) -> Any:
    require_floats(dy, q, k, v, mask)
    return attention_backward(dy, q, k, v, mask, is_causal=is_causal, scale=scale)


rule("_softmax_backward_data")(lambda dy, y, axis, _: softmax_gradient(dy, y, axis))
rule("_log_softmax_backward_data")(lambda dy, y, axis, _: softmax_gradient(dy, y, axis, is_log=True))


@rule("embedding_dense_backward", typed=True)
def _embedding(dtype: DType, dy: Any, indices: Any, rows: int, padding: int, by_frequency: bool) -> Any:
    require_floats(dy)
    if by_frequency:
        raise ValueError("it scales by frequency")
    if padding >= 0:
        dy = where(np.expand_dims(indices.astype(np.float64), -1) == padding, 0, dy)
    return take_gradient(dy, indices, (rows, dy.shape[-1]), dtype=dtype)


@rule(saving.layer_norm_backward)
def _layer_norm(dy: Any, x: Any, shape: Ints, weight: Any, _: Any, eps: float, wanted: Wanted) -> Any:
    require_floats(dy, x, weight)
    return normalization.layer_norm_gradient(dy, x, weight, shape, eps=eps, wanted=wanted)


@rule("native_group_norm_backward")
def _group_norm(dy: Any, x: Any, mean: Any, scale: Any, weight: Any, *rest: Any) -> Any:
    require_floats(dy, x, weight)
    moments = Moments(*(each.astype(working_type(x.dtype)) for each in (mean, scale)))
    return normalization.group_norm_gradient(dy, x, moments, weight, wanted=rest[-1])


@rule("_native_batch_norm_legit.no_stats")
def _batch_norm_alone(x: Any, weight: Any, bias: Any, is_training: bool, momentum: float, eps: float) -> Any:
    return _batch_norm_in_training(x, weight, bias, None, None, is_training, momentum, eps)[:3]


@rule("_native_batch_norm_legit_functional")
def _batch_norm_in_training(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, is_training: bool, momentum: float, eps: float
) -> Any:
    require_floats(x, weight, bias, mean, variance)
    count = x.size // x.shape[1]
    if not is_training or count < 2:
        raise ValueError("it is not in training, or has one value for each channel")
    moments = normalization.batch_moments(x, eps)
    if mean is not None:
        mean = moments.mean * momentum + mean * (1 - momentum)
        variance = moments.variance * (momentum * count / (count - 1)) + variance * (1 - momentum)
    return normalization.batch_standardize(x, moments, weight, bias), moments.mean, moments.scale, mean, variance


@rule("native_batch_norm_backward")
def _batch_norm(dy: Any, x: Any, weight: Any, *rest: Any) -> Any:
    require_floats(dy, x, weight)
    running_mean, running_variance, mean, scale, is_training, eps, wanted = rest
    if is_training:
        moments = Moments(*(each.astype(working_type(x.dtype)) for each in (mean, scale)))
    else:
        moments = normalization.running_moments(running_mean, running_variance, eps)
    return normalization.batch_norm_gradient(dy, x, moments, weight, training=is_training, wanted=wanted)
