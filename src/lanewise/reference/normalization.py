"""Reductions, softmax and the norms."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Reals = NDArray[np.float64]


def _wide(x: ArrayLike) -> Reals:
    return np.asarray(x).astype(np.float64)


@np.errstate(all="ignore")
def reduce(x: ArrayLike, operation: str, axis: Any = None, *, keepdims: bool = False, p: float = 2) -> Reals:
    x = _wide(x)
    axes = tuple(range(x.ndim)) if axis is None or not x.ndim else tuple(np.atleast_1d(axis).tolist())
    size = np.float64(math.prod(x.shape[each] for each in axes))
    if operation == "var":
        return reduce((x - reduce(x, "mean", axes, keepdims=True)) ** 2, "mean", axes, keepdims=keepdims)
    if operation == "mean":
        return np.asarray(np.add.reduce(x, axes, keepdims=keepdims) / size)
    if operation != "norm":
        return np.asarray(getattr(x, operation)(axes, keepdims=keepdims))
    if math.isinf(p):
        return reduce(abs(x), "max" if p > 0 else "min", axes, keepdims=keepdims)
    total = reduce(abs(x) ** p if p else x != 0, "sum", axes, keepdims=keepdims)
    return np.asarray(total ** (1 / p)) if p else total


@np.errstate(all="ignore")
def log_softmax(x: ArrayLike, axis: int = -1) -> Reals:
    x = _wide(x)
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def softmax(x: ArrayLike, axis: int = -1) -> Reals:
    return np.asarray(np.exp(log_softmax(x, axis)))


def _affine(y: Reals, weight: ArrayLike | None, bias: ArrayLike | None) -> Reals:
    y = y if weight is None else y * _wide(weight)
    return y if bias is None else y + _wide(bias)


def _per_channel(x: Reals, *vectors: ArrayLike | None) -> list[Any]:
    return [None if vector is None else _wide(vector).reshape(-1, *[1] * (x.ndim - 2)) for vector in vectors]


def _standardized(x: Reals, axes: Sequence[int], eps: float) -> Reals:
    return (x - reduce(x, "mean", axes, keepdims=True)) / np.sqrt(reduce(x, "var", axes, keepdims=True) + eps)


def _last_axes(weight: ArrayLike | None, bias: ArrayLike | None, normalized_shape: Any) -> range:
    ranks = [np.ndim(each) for each in (weight, bias) if each is not None]
    return range(-max(ranks, default=1 if normalized_shape is None else np.size(normalized_shape)), 0)


@np.errstate(all="ignore")
def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    normalized_shape: Any = None,
) -> Reals:
    return _affine(_standardized(_wide(x), _last_axes(weight, bias, normalized_shape), eps), weight, bias)


@np.errstate(all="ignore")
def rms_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float | None = None,
    normalized_shape: Any = None,
) -> Reals:
    if eps is None:
        eps = float(np.finfo(np.float64 if np.asarray(x).dtype == np.float64 else np.float32).eps)
    mean_square = reduce(_wide(x) ** 2, "mean", _last_axes(weight, bias, normalized_shape), keepdims=True)
    return _affine(_wide(x) / np.sqrt(mean_square + eps), weight, bias)


@np.errstate(all="ignore")
def group_norm(
    x: ArrayLike, num_groups: int, weight: ArrayLike | None = None, bias: ArrayLike | None = None, *, eps: float = 1e-5
) -> Reals:
    x = _wide(x)
    groups = x.reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    return _affine(_standardized(groups, [2], eps).reshape(x.shape), *_per_channel(x, weight, bias))


@np.errstate(all="ignore")
def batch_norm(
    x: ArrayLike,
    running_mean: ArrayLike | None,
    running_var: ArrayLike | None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    *,
    eps: float = 1e-5,
) -> Reals:
    x = _wide(x)
    mean, variance, weight, bias = _per_channel(x, running_mean, running_var, weight, bias)
    y = _standardized(x, (0, *range(2, x.ndim)), eps) if training else (x - mean) / np.sqrt(variance + eps)
    return _affine(y, weight, bias)


@np.errstate(all="ignore")
def local_response_norm(x: ArrayLike, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Reals:
    x = _wide(x)
    sums = np.empty_like(x)
    for channel in range(x.shape[1]):
        sums[:, channel] = (x[:, max(0, channel - size // 2) : channel + (size + 1) // 2] ** 2).sum(1)
    return np.asarray(x / (k + alpha * sums / size) ** beta)
