"""The operators that ONNX Runtime's tools write, and forms that the node tests lack, against ONNX Runtime."""

import os

import ml_dtypes
import numpy as np
import pytest
from support.onnx_models import floats, model_of

from lanewise.onnx import InferenceSession, types

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnxruntime = pytest.importorskip("onnxruntime")


def codes(*shape, dtype=np.uint8, below=128):
    """Small enough that ONNX Runtime's sums of pairs do not saturate."""
    return np.random.default_rng(shape).integers(below, size=shape).astype(dtype)


def signed(*shape):
    return codes(*shape, dtype=np.int8) - 64


X, IMAGE, GAIN = floats(2, 5, 16), floats(2, 4, 6, 7), floats(16)
IDS, LENGTHS = codes(2, 5, dtype=np.int32, below=7), np.int32([5, 3])
MASK = (np.arange(5) < LENGTHS[:, None]).astype(np.int32)
STEP, ZERO, BYTES = np.float32(0.02), np.uint8(60), codes(2, 4, 6, 7)
LEVELS, PAST = [STEP, ZERO], floats(2, 2, 3, 8)
ONE_CODE = 1 / 60

CASES = {
    # The number of outputs, the inputs, and any tolerance.
    "BiasGelu": (1, [X, GAIN]),
    "FastGelu": (1, [X, GAIN]),
    "QuickGelu<alpha = 1.5>": (1, [X]),
    'FusedConv<activation = "Relu">': (1, [IMAGE, floats(8, 4, 3, 3), floats(8)]),
    "FusedMatMul<alpha = 0.5, transB = 1>": (1, [X, X]),
    "SkipLayerNormalization": (1, [X, X**2, GAIN, GAIN, GAIN]),
    "SkipSimplifiedLayerNormalization": (1, [X, X**2, GAIN]),
    "EmbedLayerNormalization": (2, [IDS, IDS % 2, floats(7, 16), floats(9, 16), floats(2, 16), GAIN, GAIN, MASK]),
    "Attention<num_heads = 2>": (1, [X, floats(16, 48) / 4, floats(48), LENGTHS]),
    "MultiHeadAttention<num_heads = 2, unidirectional = 1>": (3, [X, -X, X**2, None, None, None, PAST, -PAST]),
    "RotaryEmbedding": (1, [X, IDS.astype(np.int64), floats(7, 4), floats(7, 4) ** 2]),
    "GroupQueryAttention<num_heads = 4, kv_num_heads = 2>": (
        3,
        [floats(2, 1, 32), X[:, :1], X[:, 1:2], PAST, -PAST, np.int32([3, 3]), np.int32(4)],
    ),
    "QAttention<num_heads = 2>": (1, [codes(2, 5, 16), signed(16, 48), floats(48), STEP, STEP / 2, MASK, ZERO]),
    "QEmbedLayerNormalization": (
        2,
        [IDS, IDS % 2, codes(7, 16), codes(9, 16), codes(2, 16), codes(16), codes(16), MASK, *[STEP] * 5, *[ZERO] * 5],
    ),
    'DynamicQuantizeLSTM<hidden_size = 4, direction = "bidirectional">': (
        3,
        [
            X,
            signed(2, 16, 16),
            signed(2, 4, 16),
            floats(2, 32),
            *[None] * 4,
            *[np.float32([0.004, 0.006]), np.int8([0, 0])] * 2,
        ],
        0.03,
    ),
    "DynamicQuantizeMatMul": (1, [X, signed(16, 8), STEP, np.int8(0), floats(8)]),
    "MatMulNBits<K = 16, N = 8, block_size = 16>": (1, [X, codes(8, 1, 8, below=256), floats(8)]),
    "GatherBlockQuantized<block_size = 16>": (1, [codes(7, 16, below=256), IDS, floats(7, 2)]),
    "GatherBlockQuantized<block_size = 16, bits = 8>": (1, [codes(7, 32), IDS, floats(7, 2), codes(7, 2)]),
    "GatherBlockQuantized<block_size = 32>": (1, [codes(7, 64, dtype=ml_dtypes.uint4, below=16), IDS, floats(7, 2)]),
    "QLinearAdd": (1, [BYTES, *LEVELS, BYTES[::-1], *LEVELS, STEP * 1.7, ZERO], ONE_CODE),
    "QLinearGlobalAveragePool": (1, [BYTES, *LEVELS, *LEVELS], ONE_CODE),
    "QGemm": (1, [codes(3, 16), *LEVELS, signed(16, 8), STEP, np.int8(0), codes(8, dtype=np.int32)]),
}
STANDARD_CASES = {
    "DequantizeLinear": (1, [BYTES, np.float32([0.5, 0, -0.25, 1]), codes(4)]),
    "QuantizeLinear": (1, [IMAGE, -STEP, ZERO]),
    "MaxPool<kernel_shape = [3, 2], strides = [2, 3], pads = [1, 1, 1, 0], dilations = [1, 2]>": (2, [IMAGE.round()]),
    "RoiAlign<output_height = 2, output_width = 3, spatial_scale = 0.5>": (
        1,
        [IMAGE, np.float32([[1, 2, 9, 11], [-5, 3, 30, 4], [2, 2, 2, 2]]), np.int64([1, 0, 1])],
    ),
    "DeformConv<group = 2, offset_group = 2, strides = [2, 1], pads = [1, 0, 1, 1]>": (
        1,
        [IMAGE, floats(6, 2, 3, 2), floats(2, 24, 3, 7), floats(6), floats(2, 12, 3, 7)],
    ),
    "DFT<onesided = 1>": (1, [X[..., None], np.int64(11), np.int64(2)]),
    "DFT<inverse = 1, onesided = 1>": (1, [floats(2, 5, 3, 2), np.int64(8), np.int64(1)]),
}


def assert_as_in_onnx_runtime(call, outputs, arrays, tolerance=1e-5):
    named = {f"x{n}": np.asarray(array) for n, array in enumerate(arrays) if array is not None}
    fed = next(name for name, array in named.items() if array.dtype != ml_dtypes.uint4)
    feeds, results = {fed: named.pop(fed)}, ", ".join(f"y{n}" for n in range(outputs))
    inputs = ", ".join('""' if array is None else f"x{n}" for n, array in enumerate(arrays))
    declared = f"{types.short(types.array_type(feeds[fed].dtype))}{list(feeds[fed].shape)} {fed}"
    text = f"({declared}) => ({results}) {{ {results} = {call}({inputs}) }}"
    model = model_of(text, 21, **named).SerializeToString()
    expected = onnxruntime.InferenceSession(model).run(None, feeds)
    for got, wanted in zip(InferenceSession(model).run(None, feeds), expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(got.astype(float), wanted, 0, tolerance * np.abs(wanted).max())


@pytest.mark.parametrize("call", CASES)
def test_an_operator_of_onnx_runtime(call):
    assert_as_in_onnx_runtime(f"com.microsoft.{call}", *CASES[call])


@pytest.mark.parametrize("call", STANDARD_CASES)
def test_a_standard_operator(call):
    assert_as_in_onnx_runtime(call, *STANDARD_CASES[call])
