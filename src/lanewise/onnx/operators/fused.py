"""The fused operators that ONNX Runtime's optimiser writes. Taken apart here, they are fused again by the passes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.onnx import types
from lanewise.onnx.operators import elementwise, products, windows
from lanewise.onnx.operators.indexing import take
from lanewise.onnx.operators.table import MICROSOFT, Call, Floats, Value, operator

_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "Relu": lw.relu,
    "Tanh": lw.tanh,
    "Sigmoid": lw.sigmoid,
    "LeakyRelu": lambda x, alpha=0.01: lw.leaky_relu(x, alpha),
    "Clip": lambda x, low, high: lw.clip(x, low, high),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: elementwise.hard_sigmoid(x, alpha=alpha, beta=beta),
}


def plus(x: Value, *others: Value) -> Value:
    return functools.reduce(np.add, [each for each in others if each is not None], x)


@operator(MICROSOFT + "Gelu")
@operator(MICROSOFT + "BiasGelu")
def gelu(x: Value, bias: Value = None) -> Value:
    return lw.gelu(plus(x, bias))


@operator(MICROSOFT + "FastGelu")
def fast_gelu(x: Value, bias: Value = None) -> Value:
    return lw.gelu(plus(x, bias), "tanh")


@operator(MICROSOFT + "QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return lw.silu(x) if alpha == 1 else lw.reorder(x, post=lambda y: y * lw.sigmoid(y * alpha))


@operator(MICROSOFT + "FusedConv", passes=windows.conv_options, auto_pad=windows.AUTO_PADS, activation=_ACTIVATIONS)
def conv(
    x: Value,
    weight: Value,
    bias: Value = None,
    skip: Value = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    **attributes: Any,
) -> Value:
    y = plus(windows.conv(x, weight, bias, **attributes), skip)
    return _ACTIVATIONS[activation](y, *activation_params) if activation else y


@operator(MICROSOFT + "FusedGemm", passes=products.gemm, activation=_ACTIVATIONS)
def gemm(
    a: Value,
    b: Value,
    c: Value = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    **attributes: Any,
) -> Value:
    given = {"alpha": activation_alpha, "beta": activation_beta}
    options = {name: value for name, value in given.items() if value is not None}
    return _ACTIVATIONS[activation](products.gemm(a, b, c, **attributes), **options)


@operator(MICROSOFT + "FusedMatMul")
def matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, moves_batch: int, is_transposed: int) -> Value:
        x = np.moveaxis(x, 0, -2) if moves_batch else x
        return x.swapaxes(-1, -2) if is_transposed and x.ndim > 1 else x

    y = lw.matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return y if alpha == 1 else y * alpha


def _wants_statistics(call: Call) -> str:
    return "with its mean or deviation as outputs" if any(call.wanted[1:3]) else ""


@operator(MICROSOFT + "SkipLayerNormalization", outputs=4, declines=_wants_statistics)
def skip_layer_norm(
    x: Value, skip: Value, scale: Value, shift: Value = None, bias: Value = None, *, epsilon: float = 1e-12
) -> Value:
    total = plus(x, bias, skip)
    return lw.layer_norm(total, scale, shift, eps=epsilon), None, None, total


@operator(MICROSOFT + "SkipSimplifiedLayerNormalization", outputs=4, declines=_wants_statistics)
def skip_rms_norm(x: Value, skip: Value, scale: Value, bias: Value = None, *, epsilon: float = 1e-12) -> Value:
    total = plus(x, bias, skip)
    return lw.rms_norm(total, scale, eps=epsilon), None, None, total


@operator(
    MICROSOFT + "EmbedLayerNormalization",
    of=types.INTEGERS,
    outputs=3,
    gives=lambda call: [call.types[2], "tensor(int32)", call.types[2]],
)
def embed(
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value = None,
    positions: Value = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> Value:
    _, length = tokens.shape
    total = plus(
        take(token_table, tokens, 0),
        take(position_table, np.arange(length) if positions is None else positions, 0),
        None if segments is None or segment_table is None else take(segment_table, segments, 0),
    )
    return lw.layer_norm(total, scale, shift, eps=epsilon), lengths_of(mask, len(tokens)), total


def lengths_of(mask: Value, batch: int) -> Value:
    return np.zeros(batch, np.int32) if mask is None else (mask == 1).astype(np.float32).sum(1).astype(np.int32)
