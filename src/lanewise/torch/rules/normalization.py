"""Reductions, softmax and norms."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.api import normalization as lw
from lanewise.api.elementwise import sqrt, where
from lanewise.api.grad.normalization import group_moments
from lanewise.graph import Traced
from lanewise.torch.rules.elementwise import DType, converted
from lanewise.torch.rules.table import require_floats, rule, working_type


def _reduce(operation: str, dtype: DType, x: Traced, axes: Any = None, keepdims: bool = False, **options: Any) -> Any:
    x = converted(dtype, x)
    require_floats(x)
    axes = [axes] if isinstance(axes, int) else axes
    return lw.reduce(x, operation, tuple(axes) if axes and x.ndim else None, keepdims=bool(keepdims), **options)


def _define_reduction(operation: str, over_all: str, over_some: str) -> None:
    rule(over_all, typed=True)(lambda dtype, x, *_: _reduce(operation, dtype, x))
    rule(over_some, typed=True)(lambda dtype, x, axes, keepdims, *_: _reduce(operation, dtype, x, axes, keepdims))


_define_reduction("sum", "sum", "sum.dim_IntList")
_define_reduction("mean", "mean", "mean.dim")
_define_reduction("prod", "prod", "prod.dim_int")
_define_reduction("max", "max", "amax")
_define_reduction("min", "min", "amin")
rule("max.dim")(lambda x, *options: (_reduce("max", x.dtype, x, *options), None))
rule("min.dim")(lambda x, *options: (_reduce("min", x.dtype, x, *options), None))
rule("linalg_vector_norm", typed=True)(lambda dtype, x, p, axes, keep, _: _reduce("norm", dtype, x, axes, keep, p=p))


@rule("var.correction")
def _variance(x: Traced, axes: Any, correction: float | None, keepdims: bool) -> Any:
    require_floats(x)
    spread = _reduce("var", working_type(x.dtype), x, axes, keepdims)
    count, correction = x.size // spread.size, 1 if correction is None else correction
    return spread * (count / (count - correction) if count > correction else math.inf) if correction else spread


rule("std.correction")(lambda *arguments: sqrt(_variance(*arguments)))


@rule("var_mean.correction")
def _variance_and_mean(x: Traced, axes: Any, correction: float | None, keepdims: bool) -> Any:
    return _variance(x, axes, correction, keepdims), _reduce("mean", x.dtype, x, axes, keepdims)


def _softmax(function: Any, dtype: DType, x: Traced, axis: int, _: Any) -> Any:
    require_floats(x)
    return function(x.astype(dtype), axis)


rule("_softmax", typed=True)(functools.partial(_softmax, lw.softmax))
rule("_log_softmax", typed=True)(functools.partial(_softmax, lw.log_softmax))


@rule("_safe_softmax", typed=True)
def _safe_softmax(dtype: DType, x: Traced, axis: int, _: Any) -> Any:
    x = converted(dtype, x)
    return where(_reduce("max", dtype, x, axis, True) == -np.inf, 0, _softmax(lw.softmax, dtype, x, axis, None))


@rule("native_layer_norm")
def _layer_norm(x: Any, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    require_floats(x, weight, bias)
    return lw.layer_norm(x, weight, bias, eps=eps, normalized_shape=tuple(shape)), None, None


@rule("native_group_norm")
def _group_norm(x: Any, weight: Any, bias: Any, _: int, __: int, ___: int, groups: int, eps: float) -> Any:
    require_floats(x, weight, bias)
    return lw.group_norm(x, groups, weight, bias, eps=eps), *group_moments(x, groups, eps)[:2]


@rule("_native_batch_norm_legit_no_training")
def _batch_norm_in_inference(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, _: float, eps: float) -> Any:
    require_floats(x, weight, bias, mean, variance)
    return lw.batch_norm(x, mean, variance, weight, bias, eps=eps), None, None
