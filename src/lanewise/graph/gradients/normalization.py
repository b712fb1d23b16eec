"""Gradients of the norms."""

from typing import Any

from lanewise.api.grad import normalization
from lanewise.api.grad.normalization import Moments
from lanewise.graph.gradients.rules import Call, rule
from lanewise.primitives.norms import BatchNorm, GroupNorm, LayerNorm, LocalResponseNorm

_USUAL = ("x", "weight", "bias")


def _arrays(call: Call, names: tuple[str, ...] = _USUAL) -> list[Any]:
    given = dict(zip(call.operator.names, call.inputs, strict=True))
    return [given.get(name) for name in names]


def _wanted(call: Call, names: tuple[str, ...] = _USUAL) -> list[bool]:
    given = dict(zip(call.operator.names, call.wanted, strict=True))
    return [given.get(name, False) for name in names]


def _in_order(call: Call, gradients: tuple[Any, ...]) -> list[Any]:
    found = dict(zip((*_USUAL, "running_mean", "running_var"), gradients, strict=False))
    return [found.get(name) for name in call.operator.names]


@rule(LayerNorm)
def _layer_norm(call: Call, dy: Any) -> list[Any]:
    (x, weight, _), (_, eps, is_rms, shape) = _arrays(call), call.operator
    shape = shape or (call.inputs[1].shape if len(call.inputs) > 1 else x.shape[-1:])
    dtype = max((each.dtype for each in call.inputs[1:] or [x]), key=lambda dtype: dtype.itemsize)
    found = normalization.layer_norm_gradient(
        dy, x, weight, shape, eps=eps, is_rms=is_rms, wanted=_wanted(call), dtype=dtype
    )
    return _in_order(call, found)


def _group_norm_forward(call: Call) -> list[Any]:
    x, weight, bias = _arrays(call)
    moments = normalization.group_moments(x, call.operator.groups, call.operator.eps)
    return [normalization.group_standardize(x, moments, weight, bias, dtype=call.dtype), *moments]


@rule(GroupNorm, forward=_group_norm_forward)
def _group_norm(call: Call, dy: Any) -> list[Any]:
    x, weight, _ = _arrays(call)
    return _in_order(call, normalization.group_norm_gradient(dy, x, Moments(*call.saved), weight, wanted=_wanted(call)))


def _batch_norm_forward(call: Call) -> list[Any]:
    if "running_mean" in call.operator.names:
        return [call.output]
    x, weight, bias = _arrays(call)
    moments = normalization.batch_moments(x, call.operator.eps)
    return [normalization.batch_standardize(x, moments, weight, bias, dtype=call.dtype), *moments]


@rule(BatchNorm, forward=_batch_norm_forward)
def _batch_norm(call: Call, dy: Any) -> list[Any]:
    (x, weight, _), wanted = _arrays(call), _wanted(call)
    if call.saved:
        return _in_order(call, normalization.batch_norm_gradient(dy, x, Moments(*call.saved), weight, wanted=wanted))
    running = ("running_mean", "running_var")
    mean, variance = _arrays(call, running)
    moments = normalization.running_moments(mean, variance, call.operator.eps)
    if not any(_wanted(call, running)):
        return _in_order(call, normalization.batch_norm_gradient(dy, x, moments, weight, training=False, wanted=wanted))
    dx, dweight, dbias = normalization.batch_norm_gradient(dy, x, moments, weight, training=False)
    factor = -moments.scale if weight is None else -moments.scale * weight
    return _in_order(call, (dx, dweight, dbias, dbias * factor, dweight * factor * moments.scale * 0.5))


@rule(LocalResponseNorm)
def _local_response_norm(call: Call, dy: Any) -> list[Any]:
    *options, gives = call.operator
    if gives != "normalized":
        raise TypeError("the gradient of local_response_norm cannot be differentiated again")
    return [normalization.local_response_norm_gradient(dy, call.inputs[0], *options)]
