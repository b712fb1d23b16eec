"""Quantisation, and products of quantised values."""

import functools
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.graph import constant
from lanewise.onnx import types
from lanewise.onnx.nodes import Node, known
from lanewise.onnx.operators.conversions import cast
from lanewise.onnx.operators.table import MICROSOFT, Call, Value, operator, type_option
from lanewise.onnx.operators.windows import AUTO_PADS, conv_options

_ONE = np.ones((), np.float32)
_INT32 = np.dtype(np.int32)


def unchecked(scale: Value) -> Value:
    """ONNX allows any scale. lanewise takes one that is not positive only if it is traced."""
    return constant(scale) if isinstance(scale, np.ndarray) and not np.all((scale > 0) & (scale < np.inf)) else scale


def _grouping(scale: Value, zero_point: Value, axis: int, block_size: int = 0) -> dict[str, Any]:
    """The keywords of `lw.quantize` and `lw.Quantized`."""
    scale = unchecked(scale)
    zero_point = known(zero_point)
    if zero_point is None or (isinstance(zero_point, np.ndarray) and not np.count_nonzero(zero_point)):
        zero_point = 0
    if block_size:
        return {"scale": scale, "zero_point": zero_point, "axis": axis, "group_size": block_size}
    shape = np.broadcast_shapes(*[(each.size,) for each in (scale, zero_point) if not isinstance(each, int)])
    if shape == (1,):
        return {
            "scale": scale.reshape(()),
            "zero_point": zero_point if isinstance(zero_point, int) else zero_point.reshape(()),
        }
    if not isinstance(zero_point, int):
        zero_point = np.broadcast_to(zero_point.reshape(-1), shape)
    return {"scale": np.broadcast_to(scale.reshape(-1), shape), "zero_point": zero_point, "axis": axis}


def factor(values: Value, scale: Value, zero_point: Value, axis: int) -> lw.Quantized:
    return lw.Quantized(values, **_grouping(scale, zero_point, axis))


def _quantized_type(call: Call) -> list[str]:
    return list(call.types[2:] or type_option("output_dtype", "tensor(uint8)")(call))


def _quantize_objection(call: Call) -> str:
    return "" if (kind := _quantized_type(call)[0]) in types.QUANTIZED else f"to {types.short(kind)}"


@operator(MICROSOFT + "QuantizeLinear", gives=_quantized_type, declines=_quantize_objection)
@operator("QuantizeLinear", gives=_quantized_type, declines=_quantize_objection)
def quantize(
    x: Value, scale: Value, zero_point: Value = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Value:
    dtype = zero_point.dtype if zero_point is not None else types.numpy_type(output_dtype) if output_dtype else np.uint8
    return lw.quantize(x, dtype, **_grouping(scale, zero_point, axis, block_size)).values


def _real_type(call: Call) -> list[str]:
    return list(type_option("output_dtype", call.types[1])(call))


@operator(MICROSOFT + "DequantizeLinear", of=types.QUANTIZED, gives=_real_type)
@operator("DequantizeLinear", of=types.QUANTIZED, gives=_real_type)
def dequantize(
    x: Value, scale: Value, zero_point: Value = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Value:
    dtype = types.numpy_type(output_dtype) if output_dtype else scale.dtype
    return lw.dequantize(lw.Quantized(x, **_grouping(scale, zero_point, axis, block_size)), dtype=dtype)


@operator("DynamicQuantizeLinear", outputs=3)
def dynamic_quantize(x: Value) -> Value:
    """The standard fixes each rounding, since a last bit of the scale moves whole codes."""
    low, high = (lw.reduce(x, extreme) if x.size else _ONE * 0 for extreme in ("min", "max"))
    low, high = lw.minimum(low, 0), lw.maximum(high, 0)
    scale = lw.where(low == high, _ONE, (high - low) / 255)
    zero_point = lw.reorder(-low / scale, np.uint8)
    return lw.quantize(x, np.uint8, scale=scale, zero_point=zero_point).values, scale, zero_point


@operator("MatMulInteger", of=types.BYTES)
def integer_matmul(a: Value, b: Value, a_zero: Value = None, b_zero: Value = None, *, dtype: Any = _INT32) -> Value:
    return lw.matmul(factor(a, _ONE, a_zero, -2), factor(b, _ONE, b_zero, -1), dtype=dtype)


@operator("ConvInteger", of=types.BYTES, passes=conv_options, auto_pad=AUTO_PADS)
def integer_conv(
    x: Value, w: Value, x_zero: Value = None, w_zero: Value = None, *, dtype: Any = _INT32, **attributes: Any
) -> Value:
    factors = factor(x, _ONE, x_zero, 1), factor(w, _ONE, w_zero, 0)
    return lw.conv(*factors, dtype=dtype, **conv_options(x, w, **attributes))


def merged(node: Node, source: Node | None) -> Node:
    """A cast of an integer product is that product with a float result. Any other node stays as it is."""
    if source is None or source.operator not in ("MatMulInteger", "ConvInteger"):
        return node
    compute = node.compute
    if not (
        isinstance(compute, functools.partial)
        and compute.func is cast
        and compute.keywords["to"] == types.CODES[types.FLOAT]
    ):
        return node
    return source._replace(compute=functools.partial(source.compute, dtype=np.float32), outputs=node.outputs)


def requantized(y: Value, scale: Value, zero_point: Value, axis: int) -> Value:
    return lw.quantize(y, zero_point.dtype, **_grouping(scale, zero_point, axis)).values


@operator("QLinearMatMul", of=types.QUANTIZED)
def linear_matmul(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, y_scale: Value, y_zero: Value
) -> Value:
    y = lw.matmul(factor(a, a_scale, a_zero, -2), factor(b, b_scale, b_zero, -1))
    return requantized(y, y_scale, y_zero, -2)


@operator("QLinearConv", of=types.BYTES, passes=conv_options, auto_pad=AUTO_PADS)
def linear_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value = None,
    **attributes: Any,
) -> Value:
    if bias is not None:  # ONNX counts it in units of the integer sum
        bias = bias.astype(np.float32) * (x_scale.reshape(()) * w_scale.reshape(-1))
    y = lw.conv(factor(x, x_scale, x_zero, 1), factor(w, w_scale, w_zero, 0), bias, **conv_options(x, w, **attributes))
    return requantized(y, y_scale, y_zero, 1)
