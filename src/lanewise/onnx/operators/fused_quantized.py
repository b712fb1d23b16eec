"""The operators that ONNX Runtime's quantisers write beside the standard's."""

import functools
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

import lanewise as lw
from lanewise.onnx import types
from lanewise.onnx.operators import norms, recurrent, windows
from lanewise.onnx.operators.fused import lengths_of, plus
from lanewise.onnx.operators.indexing import take
from lanewise.onnx.operators.quantized import dequantize, dynamic_quantize, factor, requantized, unchecked
from lanewise.onnx.operators.table import MICROSOFT, Call, Ints, Value, checked_axis, operator


def _like(values: Value, y: Value, scale: Value, zero_point: Value) -> Value:
    return requantized(y, scale, np.zeros((), values.dtype) if zero_point is None else zero_point, 1)


def _unary(
    function: Callable[..., Value],
    x: Value,
    scale: Value,
    zero: Value | None,
    y_scale: Value,
    y_zero: Value = None,
    **attributes: Any,
) -> Value:
    return _like(x, function(dequantize(x, scale, zero), **attributes), y_scale, y_zero)


def _binary(
    function: Callable[..., Value],
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    y_scale: Value,
    y_zero: Value = None,
) -> Value:
    return _like(a, function(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)), y_scale, y_zero)


def _leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return lw.leaky_relu(x, alpha)


def _softmax(x: Value, *, opset: int, axis: int = -1) -> Value:
    return lw.softmax(x, axis) if opset >= 13 else norms.from_axis_on(lw.softmax, x, axis=axis)


def _add_tables() -> None:
    def add(name: str, compute: Callable[..., Value], function: Callable[..., Value], **details: Any) -> None:
        operator(f"{MICROSOFT}QLinear{name}", of=types.BYTES, **details)(functools.partial(compute, function))

    add("Add", _binary, np.add)
    add("Mul", _binary, np.multiply)
    add("Sigmoid", _unary, lw.sigmoid)
    add("LeakyRelu", _unary, _leaky_relu, passes=_leaky_relu)
    add("Softmax", _unary, _softmax, passes=_softmax)
    add("GlobalAveragePool", _unary, windows.global_average_pool, channels_last=(0,))


_add_tables()


@operator(
    MICROSOFT + "QLinearAveragePool",
    of=types.BYTES,
    passes=windows.pool_options,
    channels_last=(0,),
    auto_pad=windows.AUTO_PADS,
)
def average_pool(
    x: Value,
    scale: Value,
    zero: Value | None,
    y_scale: Value,
    y_zero: Value = None,
    *,
    count_include_pad: int = 0,
    **attributes: Any,
) -> Value:
    return _unary(
        windows.average_pool, x, scale, zero, y_scale, y_zero, count_include_pad=count_include_pad, **attributes
    )


@operator(MICROSOFT + "QLinearConcat", gives=lambda call: call.types[1:2])
def concat(y_scale: Value, y_zero: Value, *triples: Value, axis: int) -> Value:
    grouped = zip(triples[::3], triples[1::3], triples[2::3], strict=True)
    return np.concatenate([requantized(dequantize(*each), y_scale, y_zero, 1) for each in grouped], axis)


def _gemm_type(call: Call) -> list[str]:
    return ["".join(call.types[8:9]) or types.FLOAT]


@operator(MICROSOFT + "QGemm", of=types.BYTES, gives=_gemm_type)
def gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value = None,
    y_scale: Value = None,
    y_zero: Value = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    y = lw.linear(factor(a.T if transA else a, a_scale, a_zero, 0), factor(b if transB else b.T, b_scale, b_zero, 0))
    y = y if bias is None else y + bias.astype(np.float32) * (a_scale.reshape(()) * b_scale.reshape(-1))
    y = y if alpha == 1 else y * alpha
    return y if y_zero is None or y_scale is None else requantized(y, y_scale, y_zero, 1)


@operator(MICROSOFT + "MatMulIntegerToFloat", of=types.BYTES, gives=lambda call: call.types[2:3])
def matmul_to_float(
    a: Value, b: Value, a_scale: Value, b_scale: Value, a_zero: Value = None, b_zero: Value = None, bias: Value = None
) -> Value:
    return plus(lw.matmul(factor(a, a_scale, a_zero, -2), factor(b, b_scale, b_zero, -1), dtype=a_scale.dtype), bias)


@operator(MICROSOFT + "DynamicQuantizeMatMul")
def dynamic_matmul(x: Value, b: Value, b_scale: Value, b_zero: Value = None, bias: Value = None) -> Value:
    a, a_scale, a_zero = dynamic_quantize(x)
    return matmul_to_float(a, b, a_scale, b_scale, a_zero, b_zero, bias)


@operator(
    MICROSOFT + "QEmbedLayerNormalization", of=types.INTEGERS, outputs=2, gives=lambda _: [types.FLOAT, "tensor(int32)"]
)
def embed(tokens: Value, segments: Value | None, *rest: Value, epsilon: float = 1e-12) -> Value:
    """The rest are three tables, a gain and a shift; the mask; and then the scales and the zero points of the five."""
    words, positions, kinds, gain, shift = zip(rest[:5], rest[6:11], rest[11:], strict=True)
    pairs = (words, tokens), (positions, np.arange(tokens.shape[-1])), (kinds, segments)
    total = plus(*(dequantize(take(table, at, 0), *levels) for (table, *levels), at in pairs if at is not None))
    return lw.layer_norm(total, dequantize(*gain), dequantize(*shift), eps=epsilon), lengths_of(rest[5], len(tokens))


@recurrent.recurrent(MICROSOFT + "DynamicQuantizeLSTM", 3, recurrent.LSTM_ACTIVATIONS, input_forget=(0,))
def lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Ints | None,
    h: Value | None,
    c: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    **attributes: Any,
) -> Value:
    """In floats, where ONNX Runtime also rounds the input and the state to bytes."""

    def real(values: Value, scales: Value, zeros: Value) -> Value:
        return np.stack([dequantize(values[n], scales[n, ...], zeros[n, ...]).T for n in range(len(values))])

    w, r = real(w, w_scale, w_zero), real(r, r_scale, r_zero)
    return recurrent.lstm(x, w, r, bias, lengths, h, c, peepholes, **attributes)


def _unpacked(packed: Value, bits: int, count: int) -> Value:
    """The first codes of each row. The low half of a byte comes first."""
    if bits == 8:
        return packed[..., :count]
    high = lw.reorder(packed, ml_dtypes.uint4, post=lambda byte: lw.floor(byte / 16))
    low = lw.reorder(packed, ml_dtypes.uint4, post=lambda byte: byte - 16 * lw.floor(byte / 16))
    return np.stack([low, high], -1).reshape(*packed.shape[:-1], 2 * packed.shape[-1])[..., :count]


def _blocks_objection(call: Call) -> str:
    if "".join(call.types[4:5]):
        return "with reordered groups"
    return "" if "".join(call.types[3:4]) in ("", "tensor(uint8)") else "with zero points that are not packed"


@operator(MICROSOFT + "MatMulNBits", declines=_blocks_objection, bits=(4, 8))
def matmul_in_blocks(
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value = None,
    groups: Value = None,
    bias: Value = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    blocks = -(-K // block_size)
    zeros = 1 << (bits - 1) if zeros is None else _unpacked(zeros.reshape(N, -1), bits, blocks)
    codes = _unpacked(packed.reshape(N, -1), bits, K)
    weight = lw.Quantized(codes, unchecked(scales.reshape(N, blocks)), zeros, 1, block_size)
    return lw.linear(x, weight, bias, dtype=x.dtype)


@operator(
    MICROSOFT + "GatherBlockQuantized",
    of=types.tensors("int4 uint4 uint8"),
    gives=lambda call: call.types[2:3],
    gather_axis=(0,),
    bits=(4, 8),
)
def gather_in_blocks(
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value = None,
    *,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    if not (axis := checked_axis(quantize_axis, table.ndim)):
        raise ValueError("the blocks must lie along another axis than the one that is looked up")
    codes, scales = (take(each, indices.reshape(-1), 0) for each in (table, scales))
    zeros = None if zeros is None else take(zeros, indices.reshape(-1), 0)
    if table.dtype == np.uint8:
        codes = _unpacked(codes, bits, codes.shape[-1] * 8 // bits)
        zeros = 1 << (bits - 1) if zeros is None else _unpacked(zeros, bits, scales.shape[-1])
    rows = lw.Quantized(codes, unchecked(scales), 0 if zeros is None else zeros, axis, block_size)
    return lw.dequantize(rows, dtype=scales.dtype).reshape(indices.shape + codes.shape[1:])
