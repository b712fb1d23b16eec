"""Gradients of the norms, and the forward passes of batch and group norm that keep their statistics.

A function gives `(dx, dweight, dbias)`, with None for each that `wanted` leaves out.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.api.arrays import as_array
from lanewise.api.dispatch import Post, call_function, checked_post
from lanewise.api.elementwise import mul, rsqrt
from lanewise.api.functions import reorder
from lanewise.api.normalization import reduce
from lanewise.core.expression import apply
from lanewise.primitives.folding import Measure
from lanewise.primitives.group_gradients import GroupStatistics, LayerNormGradient
from lanewise.primitives.norms import LayerNorm, LocalResponseNorm

Wanted = Sequence[bool]
_ALL = (True, True, True)


class Moments(NamedTuple):
    """Of each channel, or of each group of each image. `(x - mean) * scale + shift` is x standardised."""

    mean: Any
    scale: Any
    """One over the deviation."""
    shift: Any = None
    """Makes up for the rounding of the mean."""
    variance: Any = None


def _statistics(statistic: Measure, axes: Sequence[int], **arrays: Any) -> list[Any]:
    stacked = call_function(
        GroupStatistics(tuple(arrays), statistic, tuple(axes)), (*arrays.values(),), None, None, None, None
    )
    return list(stacked)


def _standardized(
    x: Any, mean: Any, scale: Any, shift: Any, weight: Any, bias: Any, post: Post | None, dtype: Any
) -> Any:
    """The weight and the bias are folded into the statistics first."""
    if weight is not None:
        scale, shift = (_spanning(each, weight, lambda each: each * weight) for each in (scale, shift))
    if bias is not None:
        shift = _spanning(shift, bias, lambda shift: shift + bias)
    last: Post = checked_post(post) if post else lambda y: y
    return reorder(x, dtype, post=lambda x: last(apply("standardize", x, mean, scale, shift)))


def _spanning(array: Any, other: Any, post: Post) -> Any:
    """`post` of an array, in its type and in the shape that it has in common with another."""
    return reorder(np.broadcast_to(array, np.broadcast_shapes(array.shape, other.shape)), post=post)


def _along_channels(vector: Any, x: Any) -> Any:
    return (
        None if vector is None else as_array("a vector of the norm", vector).reshape(1, x.shape[1], *[1] * (x.ndim - 2))
    )


def _batch_axes(x: Any) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))


def batch_moments(x: Any, eps: float = 1e-5) -> Moments:
    """Vectors, with a value for each channel of `x[N, C, …]`."""
    x = as_array("x", x)
    return Moments(*(each.reshape(x.shape[1]) for each in _statistics(Measure("moments", eps), _batch_axes(x), x=x)))


def batch_standardize(
    x: Any, moments: Moments, weight: Any = None, bias: Any = None, *, post: Post | None = None, dtype: Any = None
) -> Any:
    """Batch norm in training, given `batch_moments`."""
    mean, scale, shift, weight, bias = (_along_channels(each, x) for each in (*moments[:3], weight, bias))
    return _standardized(x, mean, scale, shift, weight, bias, post, dtype)


def _channel_sums(dy: Any, x: Any, moments: Moments, axes: Sequence[int]) -> Sequence[Any]:
    """Of `dy`, and of its product with the standardised x."""
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    plain, centred = _statistics(
        Measure("centred products"), axes, x=x, dy=dy, mean=np.broadcast_to(moments.mean, kept)
    )
    if not x.size:  # the moments of nothing are NaN
        return plain, centred
    if moments.shift is None:
        return plain, mul(centred, moments.scale)
    return plain, reorder(
        centred, post=lambda centred: apply("multiply_add", plain, moments.shift, centred * moments.scale)
    )


def _input_gradient(dy: Any, x: Any, moments: Moments, weight: Any, plain: Any, aligned: Any, count: int) -> Any:
    """`plain` and `aligned` are the two sums over a whole group, with the weight in them."""
    mean, scale, shift, _ = moments
    factor = scale if weight is None else _spanning(scale, weight, lambda scale: scale * weight)
    share = -1 / max(count, 1)
    slope = _spanning(aligned, factor, lambda aligned: aligned * scale * share * scale)
    offset = _spanning(
        plain,
        factor,
        lambda plain: (plain if shift is None else apply("multiply_add", aligned, shift, plain)) * scale * share,
    )
    return reorder(x, post=lambda x: apply("multiply_add", dy, factor, apply("standardize", x, mean, slope, offset)))


def batch_norm_gradient(
    dy: Any, x: Any, moments: Moments, weight: Any = None, *, training: bool = True, wanted: Wanted = _ALL
) -> tuple[Any, Any, Any]:
    """Out of training, the moments are the running statistics: see `running_moments`."""
    dy, x = as_array("dy", dy), as_array("x", x)
    moments, weight = Moments(*(_along_channels(each, x) for each in moments)), _along_channels(weight, x)
    sums = _channel_sums(dy, x, moments, _batch_axes(x)) if training or any(wanted[1:]) else ()
    dx = None
    if wanted[0] and training:
        plain, aligned = (each if weight is None else mul(each, weight, dtype=each.dtype) for each in sums)
        dx = _input_gradient(dy, x, moments, weight, plain, aligned, x.size // max(x.shape[1], 1))
    elif wanted[0]:
        dx = mul(dy, moments.scale if weight is None else mul(moments.scale, weight), dtype=x.dtype)
    dweight, dbias = (sums[-place].reshape(x.shape[1]) if wanted[place] else None for place in (1, 2))
    return dx, dweight, dbias


def running_moments(running_mean: Any, running_var: Any, eps: float = 1e-5) -> Moments:
    wide = np.float64 if running_var.dtype == np.float64 else np.float32
    return Moments(running_mean, reorder(running_var, wide, post=lambda variance: rsqrt(variance + eps)))


def _grouped(array: Any, groups: int) -> Any:
    return array.reshape(array.shape[0], groups, array.shape[1] // groups, *array.shape[2:])


def group_moments(x: Any, num_groups: int, eps: float = 1e-5) -> Moments:
    """Matrices, with a value for each image and group."""
    grouped = _grouped(as_array("x", x), num_groups)
    found = _statistics(Measure("moments", eps), range(2, grouped.ndim), x=grouped)
    return Moments(*(each.reshape(grouped.shape[:2]) for each in found))


def _for_each_channel(values: Any, x: Any) -> Any:
    """From a value for each image and group. It is written out, so that the lanes may lie along the channels."""
    if values is None:
        return None
    images, groups = values.shape
    repeated = np.broadcast_to(values.reshape(images, groups, 1), (images, groups, x.shape[1] // groups))
    return repeated.reshape(*x.shape[:2], *[1] * (x.ndim - 2))


def group_standardize(
    x: Any, moments: Moments, weight: Any = None, bias: Any = None, *, post: Post | None = None, dtype: Any = None
) -> Any:
    """Group norm, given `group_moments`."""
    mean, scale, shift = (_for_each_channel(each, x) for each in moments[:3])
    return _standardized(x, mean, scale, shift, _along_channels(weight, x), _along_channels(bias, x), post, dtype)


def group_norm_gradient(
    dy: Any, x: Any, moments: Moments, weight: Any = None, *, wanted: Wanted = _ALL
) -> tuple[Any, Any, Any]:
    dy, x, (images, groups) = as_array("dy", dy), as_array("x", x), moments.mean.shape
    moments, weight = Moments(*(_for_each_channel(each, x) for each in moments[:3])), _along_channels(weight, x)
    plain, aligned = _channel_sums(dy, x, moments, range(2, x.ndim))

    def over_groups(sums: Any) -> Any:
        weighted = sums if weight is None else mul(sums, weight, dtype=sums.dtype)
        return _for_each_channel(reduce(weighted.reshape(images, groups, x.shape[1] // groups), "sum", 2), x)

    count = math.prod(x.shape[1:]) // groups
    dx = _input_gradient(dy, x, moments, weight, over_groups(plain), over_groups(aligned), count) if wanted[0] else None
    pairs = zip((aligned, plain), wanted[1:], strict=True)
    dweight, dbias = (reduce(each.reshape(x.shape[:2]), "sum", 0) if wants else None for each, wants in pairs)
    return dx, dweight, dbias


def layer_norm_gradient(
    dy: Any,
    x: Any,
    weight: Any,
    normalized_shape: Sequence[int],
    *,
    eps: float | None = 1e-5,
    is_rms: bool = False,
    wanted: Wanted = _ALL,
    dtype: Any = None,
) -> tuple[Any, Any, Any]:
    """Of `layer_norm` or `rms_norm`. `dtype` is that of the parameters; one pass does all if it is that of x."""
    x, shape = as_array("x", x), tuple(normalized_shape)
    arrays = (dy, x) if weight is None else (dy, x, as_array("weight", weight))
    forward, dtype = LayerNorm(("x", "weight")[: len(arrays) - 1], eps, is_rms, shape), dtype or arrays[-1].dtype
    parameters = 2 if wanted[2] else int(wanted[1])

    def run(wants_x: bool, parameters: int, dtype: Any) -> Any:
        return call_function(LayerNormGradient(forward, wants_x, parameters), arrays, None, None, dtype, None)

    if wanted[0] and dtype == x.dtype:
        both = run(True, parameters, dtype)
        dx, sums = both[: len(both) - parameters], both[len(both) - parameters :]
    else:
        dx, sums = run(True, 0, None) if wanted[0] else None, run(False, parameters, dtype) if parameters else None
    return (
        dx.reshape(x.shape) if wanted[0] else None,
        sums[0].reshape(shape) if wanted[1] else None,
        sums[1].reshape(shape) if wanted[2] else None,
    )


def local_response_norm_gradient(
    dy: Any, x: Any, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Any:
    x = as_array("x", x)
    operator, wide = (
        LocalResponseNorm(size, alpha, beta, k, "base"),
        np.float64 if x.dtype == np.float64 else np.float32,
    )

    def power(base: Any) -> Any:
        return base**0.5 * (base**0.5) ** 0.5 if beta == 0.75 else base**beta

    base = call_function(operator, (x,), None, None, wide, None)
    direct = reorder(base, post=lambda base: dy / power(base))
    shares = reorder(direct, post=lambda direct: direct * x / base)
    factor = -2 * alpha * beta / size
    return call_function(
        operator._replace(gives="sum"), (shares,), None, lambda total: total * factor * x + direct, x.dtype, None
    )
