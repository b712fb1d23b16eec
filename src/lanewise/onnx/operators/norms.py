"""Softmax and normalisation."""

import functools
from collections.abc import Callable

import numpy as np

import lanewise as lw
from lanewise.onnx.operators.shapes import flatten
from lanewise.onnx.operators.table import Value, checked_axis, operator


def _along_axis(function: Callable[..., Value], x: Value, *, axis: int = -1) -> Value:
    return function(x, axis)


def from_axis_on(function: Callable[..., Value], x: Value, *, axis: int = 1) -> Value:
    if checked_axis(axis, x.ndim) == x.ndim - 1:
        return function(x, -1)
    return function(flatten(x, axis=axis), -1).reshape(x.shape)


for _name, _function in ("Softmax", lw.softmax), ("LogSoftmax", lw.log_softmax):
    operator(_name, since=13)(functools.partial(_along_axis, _function))
    operator(_name, until=12)(functools.partial(from_axis_on, _function))


def _over_last_axes(norm: Callable[..., Value], x: Value, scale: Value, bias: Value, axis: int, eps: float) -> Value:
    shape = x.shape[checked_axis(axis, x.ndim) :]
    if all(each is None or (each.shape, each.dtype) == (shape, x.dtype) for each in (scale, bias)):
        return norm(x, scale, bias, eps=eps)
    scaled = norm(x, eps=eps, normalized_shape=shape).astype(scale.dtype) * scale
    return scaled if bias is None else scaled + bias


@operator("LayerNormalization", stash_type=(1,))
def layer_norm(x: Value, scale: Value, bias: Value = None, *, axis: int = -1, epsilon: float = 1e-5) -> Value:
    return _over_last_axes(lw.layer_norm, x, scale, bias, axis, epsilon)


@operator("SimplifiedLayerNormalization", stash_type=(1,))
@operator("RMSNormalization", gives=lambda call: call.types[1:])
def rms_norm(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5) -> Value:
    return _over_last_axes(lw.rms_norm, x, scale, None, axis, epsilon)


@operator("BatchNormalization")
def batch_norm(
    x: Value, scale: Value, bias: Value, mean: Value, variance: Value, *, epsilon: float = 1e-5, momentum: float = 0.9
) -> Value:
    return lw.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


@operator("InstanceNormalization")
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return lw.group_norm(x, x.shape[1], scale, bias, eps=epsilon)


@operator("GroupNormalization", since=21)
def group_norm(x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5) -> Value:
    return lw.group_norm(x, num_groups, scale, bias, eps=epsilon)


@operator("LRN")
def local_response_norm(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    if size % 2:
        return lw.local_response_norm(x, size, alpha, beta, bias)
    # An even window reaches further forward in ONNX, and further back in PyTorch.
    return lw.local_response_norm(x[:, ::-1], size, alpha, beta, bias)[:, ::-1]


@operator("LpNormalization", p=(1, 2))
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    norm = lw.reduce(x, "norm", axis, keepdims=True, p=p)
    return np.where(norm == 0, np.zeros((), x.dtype), x / norm)
