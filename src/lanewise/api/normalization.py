"""Softmax, norms and reductions."""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from lanewise.api.arrays import Array
from lanewise.api.dispatch import Post, call_function
from lanewise.api.operators import flag
from lanewise.api.shortcuts import with_shortcut
from lanewise.core.reductions import REDUCTIONS
from lanewise.core.window import MAX_WINDOW_VALUE, integer, is_sequence
from lanewise.primitives.norms import BatchNorm, GroupNorm, LayerNorm, LocalResponseNorm
from lanewise.primitives.reduction import Reduce, Softmax

__all__ = [
    "batch_norm",
    "group_norm",
    "layer_norm",
    "local_response_norm",
    "log_softmax",
    "reduce",
    "rms_norm",
    "softmax",
]


_AFFINE_NAMES = {
    (has_weight, has_bias): ("weight",) * has_weight + ("bias",) * has_bias
    for has_weight in (False, True)
    for has_bias in (False, True)
}


def _remembered[Made](make: Callable[..., Made]) -> Callable[..., Made]:
    """Checking the options again would take longer than a small call."""
    cached = functools.lru_cache(maxsize=256, typed=True)(make)

    def find(*options: Any) -> Made:
        try:
            return cached(*options)
        except TypeError:  # an option is wrong, or a list
            return make(*options)

    return find


def _number(name: str, value: Any, least: float = -math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not float(value) >= least:
        raise ValueError(f"{name} is {value}; it must be {'a number' if least == -math.inf else f'at least {least}'}")
    return float(value) + 0.0  # one zero, since the two are equal as options


def _integers(name: str, value: Any, least: int) -> tuple[int, ...] | None:
    if value is None:
        return None
    return tuple(integer(name, item, least) for item in (value if is_sequence(value) else [value]))


def _given(x: Any, weight: Any, bias: Any) -> tuple[Any, ...]:
    if bias is None:
        return (x,) if weight is None else (x, weight)
    return (x, bias) if weight is None else (x, weight, bias)


@_remembered
def _reduction(operation: Any, axis: Any, keepdims: Any, p: Any) -> Reduce:
    if not isinstance(operation, str) or operation not in REDUCTIONS:
        error = ValueError if isinstance(operation, str) else TypeError
        raise error(f"operation is {operation!r}; use one of {', '.join(map(repr, REDUCTIONS))}")
    return Reduce(operation, _integers("axis", axis, -MAX_WINDOW_VALUE), flag("keepdims", keepdims), _number("p", p))


@_remembered
def _softmax(axis: Any, is_log: bool) -> Softmax:
    return Softmax(integer("axis", axis, -MAX_WINDOW_VALUE), is_log)


@_remembered
def _layer_norm(has_weight: bool, has_bias: bool, eps: Any, is_rms: bool, shape: Any) -> LayerNorm:
    eps = None if eps is None and is_rms else _number("eps", eps, 0)
    return LayerNorm(("x", *_AFFINE_NAMES[has_weight, has_bias]), eps, is_rms, _integers("normalized_shape", shape, 0))


@_remembered
def _group_norm(has_weight: bool, has_bias: bool, eps: Any, groups: Any) -> GroupNorm:
    return GroupNorm(("x", *_AFFINE_NAMES[has_weight, has_bias]), _number("eps", eps, 0), integer("num_groups", groups))


@_remembered
def _batch_norm(has_weight: bool, has_bias: bool, eps: Any, training: Any) -> BatchNorm:
    running = () if flag("training", training) else ("running_mean", "running_var")
    return BatchNorm(("x", *_AFFINE_NAMES[has_weight, has_bias], *running), _number("eps", eps, 0))


@_remembered
def _local_response_norm(size: Any, alpha: Any, beta: Any, k: Any) -> LocalResponseNorm:
    return LocalResponseNorm(integer("size", size), _number("alpha", alpha), _number("beta", beta), _number("k", k))


@with_shortcut
def reduce(
    x: ArrayLike,
    operation: str,
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: bool = False,
    p: float = 2,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """The "sum", "mean", "prod", "min", "max", "var" or `p`-"norm" over some axes, or with None over all."""
    return call_function(_reduction(operation, axis, keepdims, p), (x,), None, post, dtype, out)


@with_shortcut
def softmax(
    x: ArrayLike, axis: int = -1, *, post: Post | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> Any:
    """`exp(x)` over its sum along an axis."""
    return call_function(_softmax(axis, False), (x,), None, post, dtype, out)


@with_shortcut
def log_softmax(
    x: ArrayLike, axis: int = -1, *, post: Post | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> Any:
    """The logarithm of `softmax`, which stays accurate where that underflows."""
    return call_function(_softmax(axis, True), (x,), None, post, dtype, out)


@with_shortcut
def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    normalized_shape: int | Sequence[int] | None = None,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """`(x - mean) / sqrt(var + eps) * weight + bias` over the last axis, or over as many as the weight has."""
    operator = _layer_norm(weight is not None, bias is not None, eps, False, normalized_shape)
    return call_function(operator, _given(x, weight, bias), None, post, dtype, out)


@with_shortcut
def rms_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float | None = None,
    normalized_shape: int | Sequence[int] | None = None,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """`x / sqrt(mean(x²) + eps) * weight + bias`. `eps` defaults to the machine epsilon, as in PyTorch."""
    operator = _layer_norm(weight is not None, bias is not None, eps, True, normalized_shape)
    return call_function(operator, _given(x, weight, bias), None, post, dtype, out)


@with_shortcut
def group_norm(
    x: ArrayLike,
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """Normalises each group of channels of each image of `x[N, C, …]`. Weight and bias are per channel."""
    operator = _group_norm(weight is not None, bias is not None, eps, num_groups)
    return call_function(operator, _given(x, weight, bias), None, post, dtype, out)


@with_shortcut
def batch_norm(
    x: ArrayLike,
    running_mean: ArrayLike | None,
    running_var: ArrayLike | None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """Normalises each channel of `x[N, C, …]` with the running statistics, or in training with the batch's own.

    Inputs are never changed, so training takes no running statistics, unless `momentum` is 0.
    """
    operator, arrays = _batch_norm(weight is not None, bias is not None, eps, training), _given(x, weight, bias)
    if not training:
        if running_mean is None or running_var is None:
            raise ValueError("running_mean or running_var is None; give both, or training=True for the batch's own")
        arrays += (running_mean, running_var)
    elif (running_mean is not None or running_var is not None) and _number("momentum", momentum):
        raise ValueError(
            "training would update running_mean and running_var, but lanewise never changes its inputs; "
            "pass None for both, and get the batch's statistics from reduce"
        )
    return call_function(operator, arrays, None, post, dtype, out)


@with_shortcut
def local_response_norm(
    x: ArrayLike,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    *,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """`x / (k + alpha * mean(x²)) ** beta`, where the mean is over a window of `size` channels, padded with zeros."""
    return call_function(_local_response_norm(size, alpha, beta, k), (x,), None, post, dtype, out)
