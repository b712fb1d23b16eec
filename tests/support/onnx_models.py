"""Small ONNX models, written in the onnx package's text form."""

import numpy as np
import onnx
import onnx.parser
from onnx.reference import ReferenceEvaluator

from lanewise.onnx import InferenceSession


def model_of(text, opset=18, **weights):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1, "own" : 1]> model {text}'
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_agrees(model, feeds, session=None, tolerance=1e-5):
    """With the onnx package's own evaluator. Gives the session."""
    session = session or InferenceSession(model)
    for got, wanted in zip(session.run(None, feeds), ReferenceEvaluator(model).run(None, feeds), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        wanted = wanted.astype(np.float64)
        np.testing.assert_allclose(got.astype(np.float64), wanted, 0, tolerance * np.abs(wanted).max(initial=0))
    return session


def classifier():
    return model_of(
        """(float[batch, 3, height, width] x) => (float[batch, 5] y, float[batch, 8] features) {
            c = Conv<pads = [1, 1, 1, 1]>(x, w)
            n = BatchNormalization(c, gain, shift, shift, gain)
            r = Relu(n)
            p = GlobalAveragePool(r)
            features = Flatten(p)
            logits = Gemm<transB = 1>(features, head)
            y = Softmax(logits)
        }""",
        w=floats(8, 3, 3, 3),
        gain=1 + floats(8) ** 2,
        shift=floats(8),
        head=floats(5, 8),
    )


def encoder():
    """With the shape arithmetic and the spelled-out norm that exporters write."""
    return model_of(
        """(int64[batch, length] ids, int64[batch, length] mask) => (float[batch, length, 16] y)
        <int64[2] heads = {2, 8}, int64[2] middle = {1, 2}, float one = {1}, float far = {-1e4}, float eps = {1e-5},
         int64[1] last = {-1}> {
            x = Gather(table, ids)
            sizes = Shape(ids)
            shape = Concat<axis = 0>(sizes, heads)
            projected = MatMul(x, w)
            split = Reshape(projected, shape)
            q = Transpose<perm = [0, 2, 1, 3]>(split)
            k = Transpose<perm = [0, 2, 3, 1]>(split)
            scores = MatMul(q, k)
            wide = Unsqueeze(mask, middle)
            seen = Cast<to = 1>(wide)
            hidden = Sub(one, seen)
            penalty = Mul(hidden, far)
            masked = Add(scores, penalty)
            shares = Softmax(masked)
            mixed = MatMul(shares, q)
            turned = Transpose<perm = [0, 2, 1, 3]>(mixed)
            whole = Shape(x)
            joined = Reshape(turned, whole)
            mean = ReduceMean(joined, last)
            centred = Sub(joined, mean)
            squares = Mul(centred, centred)
            variance = ReduceMean(squares, last)
            padded = Add(variance, eps)
            deviation = Sqrt(padded)
            y = Div(centred, deviation)
        }""",
        table=floats(50, 16),
        w=floats(16, 16) / 8,
    )


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(50, size=(batch, length))
    return {"ids": ids, "mask": np.tri(batch, length, length // 2, np.int64)}


def quantized():
    return model_of(
        """(float[batch, 4, 6, 6] x) => (float[batch, 8, 4, 4] y)
        <float step = {0.03}, uint8 zero = {120}, float coarse = {0.05}> {
            xq = QuantizeLinear(x, step, zero)
            xd = DequantizeLinear(xq, step, zero)
            wd = DequantizeLinear<axis = 0>(w, scales)
            c = Conv(xd, wd)
            cq = QuantizeLinear(c, coarse, zero)
            y = DequantizeLinear(cq, coarse, zero)
        }""",
        opset=21,
        w=(floats(8, 4, 3, 3) * 30).astype(np.int8),
        scales=np.linspace(0.004, 0.01, 8, dtype=np.float32),
    )


def looping():
    return model_of(
        """(float[rows, 4] x) => (float[rows, 4] y, float[3, 4] steps, int64[rows, 1] best)
        <int64 count = {3}, float zero = {0}, bool yes = {1}, int64[1] first = {0}> {
            last, steps = Loop(count, yes, x) <body = body(int64 n, bool on, float[rows, 4] h) => (still, next, seen) {
                still = Identity(on)
                product = MatMul(h, w)
                next = Tanh(product)
                seen = ReduceMax<keepdims = 0>(next, first)
            }>
            total = ReduceSum<keepdims = 0>(last)
            positive = Greater(total, zero)
            y = If(positive) <
                then_branch = a() => (up) { up = Add(last, x) },
                else_branch = b() => (down) { down = Sub(last, x) }
            >
            best = ArgMax<axis = 1>(y)
        }""",
        w=floats(4, 4),
    )


def assigning():
    """`x[:, 1:3] = -x[:, 1:3]` and some lookups, at indices that follow from the shape."""
    return model_of(
        """(float[rows, 4] x) => (float[rows, 4] y, float[rows, 4] turned, float[rows, 4] same)
        <int64 zero = {0}, int64 one = {1}, int64[1] second = {1}, int64[1, 2] columns = {1, 2},
         int64[1, 4] backwards = {-1, 2, 1, 0}> {
            shape = Shape(x)
            count = Gather(shape, zero)
            rows = Range(zero, count, one)
            column = Unsqueeze(rows, second)
            nothing = Mul(column, zero)
            places = Add(nothing, columns)
            part = GatherElements<axis = 1>(x, places)
            negated = Neg(part)
            y = ScatterElements<axis = 1>(x, places, negated)
            order = Add(nothing, backwards)
            turned = GatherElements<axis = 1>(y, order)
            picked = GatherND(y, column)
            same = ScatterND(x, column, picked)
        }"""
    )


EXAMPLES = {
    classifier: lambda size: {"x": floats(size, 3, 4 + size, 9)},
    encoder: lambda size: tokens(2, 3 + size),
    quantized: lambda size: {"x": floats(size, 4, 6, 6)},
    looping: lambda size: {"x": floats(size, 4)},
    assigning: lambda size: {"x": floats(size, 4)},
}
"""Each model, with its feeds at any size."""
