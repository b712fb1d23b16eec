"""Arithmetic, activations, comparisons, conversions and constants."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from lanewise.api import elementwise as lw
from lanewise.graph import Traced, constant
from lanewise.torch.rules.table import is_float, rule, working_type
from lanewise.torch.tensors import TORCH_DTYPES

DType = np.dtype[Any]


def _as(dtype: DType, value: Any) -> Any:
    """An operand in the type that PyTorch promotes it to."""
    if not is_float(dtype):
        raise TypeError(f"it computes in {dtype}")
    if isinstance(value, Traced):
        is_factor = not value.ndim and is_float(value.dtype)  # which keeps its precision beside a 16-bit array
        return value.astype(working_type(dtype) if is_factor and value.dtype != dtype else dtype)
    return value if value is None or isinstance(value, str) else float(value)


def _rounded(dtype: DType, value: Any) -> Any:
    """An operand that is compared or copied, so that its last bit counts."""
    if isinstance(value, int | float):
        with np.errstate(over="ignore"):
            return float(np.array(value, np.float64).astype(dtype))
    return value.astype(dtype) if isinstance(value, Traced) else value


def _arithmetic(names: str, formula: Callable[..., Any]) -> None:
    rule(names, typed=True)(lambda dtype, *arguments: formula(*[_as(dtype, each) for each in arguments]))


def _times(x: Any, factor: float) -> Any:
    return x if factor == 1 else x * factor


def _elu(x: Traced, alpha: float, scale: float, input_scale: float) -> Any:
    return _times(
        lw.elu(x, alpha) if input_scale == 1 else lw.where(x > 0, x, lw.expm1(x * input_scale) * alpha), scale
    )


def _divide(a: Any, b: Any, rounding: str | None = None) -> Any:
    if rounding:
        raise ValueError("it rounds the quotient")
    return a / b


_SAME_NAMES = """
    abs ceil celu cos erf exp expm1 floor gelu hardsigmoid hardswish leaky_relu log log1p maximum minimum mish neg
    reciprocal relu round rsqrt sigmoid silu sin softplus sqrt tanh trunc
"""
for _name in _SAME_NAMES.split():
    _arithmetic(_name, getattr(lw, _name))
_arithmetic("add.Tensor add.Scalar", lambda a, b, alpha: a + _times(b, alpha))
_arithmetic("sub.Tensor sub.Scalar", lambda a, b, alpha: a - _times(b, alpha))
_arithmetic("rsub.Tensor rsub.Scalar", lambda a, b, alpha: b - _times(a, alpha))
_arithmetic("mul.Tensor mul.Scalar", operator.mul)
_arithmetic("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode", _divide)
_arithmetic("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", lw.pow)
_arithmetic("sign sgn", lambda x: lw.where(abs(x) > 0, lw.sign(x), 0))
_arithmetic("elu", _elu)
_arithmetic("_prelu_kernel", lw.leaky_relu)
_arithmetic("threshold_backward", lambda dy, x, limit: lw.where(x <= limit, 0, dy))
_arithmetic("hardtanh_backward", lambda dy, x, least, most: lw.where(x <= least, 0, lw.where(x >= most, 0, dy)))
_arithmetic("threshold", lambda x, limit, value: lw.where(x <= limit, value, x))
_arithmetic("native_dropout_backward", lambda dy, mask, scale: dy * mask * scale)
rule("log_sigmoid_forward")(lambda x: (lw.logsigmoid(_as(x.dtype, x)), None))


@rule("clamp clamp.Tensor hardtanh clamp_min clamp_min.Tensor", typed=True)
def _clamp(dtype: DType, x: Traced, least: Any, most: Any = None) -> Any:
    x, least, most = _as(dtype, x), _rounded(dtype, least), _rounded(dtype, most)
    x = x if least is None else lw.maximum(x, least)
    return x if most is None else lw.minimum(x, most)


rule("clamp_max clamp_max.Tensor", typed=True)(lambda dtype, x, most: _clamp(dtype, x, None, most))


@rule("where.self", typed=True)
def _where(dtype: DType, condition: Traced, a: Any, b: Any) -> Any:
    return lw.where(condition, *(_as(dtype, _rounded(dtype, each)) for each in (a, b)), dtype=dtype)


rule("masked_fill.Scalar masked_fill.Tensor", typed=True)(lambda dtype, x, mask, value: _where(dtype, mask, value, x))


def _comparison(compare: Callable[..., Any]) -> Callable[..., Any]:
    def function(*pair: Any) -> Any:
        dtype = _promoted(*pair)
        return compare(*(_as(dtype, _rounded(dtype, each)) for each in pair))

    return function


def _promoted(*pair: Any) -> DType:
    """Arrays with axes count before those without, and those before numbers."""
    floats = [each for each in pair if isinstance(each, Traced) and is_float(each.dtype)]
    if not floats:
        raise TypeError("it compares integers")
    first, *others = {each.dtype for each in [each for each in floats if each.ndim] or floats}
    common = torch.promote_types(TORCH_DTYPES[first], TORCH_DTYPES[others[0] if others else first])
    return next(ours for ours, theirs in TORCH_DTYPES.items() if theirs == common)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(f"{_name}.Tensor {_name}.Scalar")(_comparison(getattr(lw, _name)))
rule("isnan")(lambda x: _comparison(lw.ne)(x, x))
for _name, _function in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
    rule(f"logical_{_name} bitwise_{_name}.Tensor")(_function)
rule("logical_not bitwise_not")(lambda x: ~x)


@rule("_to_copy prims::convert_element_type", typed=True)
def converted(dtype: DType, x: Traced, *_: Any) -> Any:
    if dtype != x.dtype and not is_float(dtype):
        raise TypeError(f"it converts to {dtype}")
    return x.astype(dtype)


def filled(dtype: DType, shape: Any, value: float) -> Traced:
    if not is_float(dtype) and dtype != np.bool_ and not (isinstance(value, int) and abs(value) < 128):
        raise TypeError(f"it fills {dtype}")
    if dtype == np.uint8 and value < 0:
        raise ValueError("it wraps")
    with np.errstate(over="ignore"):
        return constant(np.array(value).astype(dtype)).broadcast_to(shape)


# These read no array, so like views they are repeated wherever they are needed.
rule("full", typed=True, view=True)(lambda dtype, shape, value, *_: filled(dtype, shape, value))
rule("zeros", typed=True, view=True)(lambda dtype, shape, *_: filled(dtype, shape, 0))
rule("ones", typed=True, view=True)(lambda dtype, shape, *_: filled(dtype, shape, 1))
rule("scalar_tensor", typed=True, view=True)(lambda dtype, value, *_: filled(dtype, (), value))

rule("full_like fill.Scalar", typed=True)(lambda dtype, x, value, *_: filled(dtype, x.shape, value))
rule("zeros_like zero", typed=True)(lambda dtype, x, *_: filled(dtype, x.shape, 0))
rule("ones_like", typed=True)(lambda dtype, x, *_: filled(dtype, x.shape, 1))
rule("new_full", typed=True)(lambda dtype, _, shape, value, *__: filled(dtype, shape, value))
rule("new_zeros", typed=True)(lambda dtype, _, shape, *__: filled(dtype, shape, 0))
rule("new_ones", typed=True)(lambda dtype, _, shape, *__: filled(dtype, shape, 1))
