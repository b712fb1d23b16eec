"""Quantising, and products with quantised factors."""

from functools import partial

import lanewise as lw
from support.arrays import channels_last, dense, zeros
from support.dtypes import e4m3, s4, s8, u4, u8
from support.quantization import Scheme

_ACTIVATIONS = Scheme(u8, has_zero_point=True)
_TO_BYTES = partial(lw.quantize, dtype=u8, scale=0.5, zero_point=3)


def _conv(groups):
    weight = Scheme(s8, 0).random(dense(70, 70 // groups, 3, 3))
    lw.Conv(weight, padding=1, groups=groups, post=_TO_BYTES)(_ACTIVATIONS.random(channels_last(1, 70, 13, 14)))


def _decoding(scheme, rows=1):
    lw.Linear(scheme.random(dense(130, 256)))(zeros(dense(rows, 256)))


FORMS = {
    "quantize": lambda: _TO_BYTES(zeros(dense(301, 331))),
    "dequantize in groups": lambda: lw.dequantize(Scheme(u4, 1, 32, True).random(dense(37, 100))),
    "conv": partial(_conv, 1),
    "depthwise conv": partial(_conv, 70),
    "matmul": lambda: lw.matmul(_ACTIVATIONS.random(dense(75, 130)), Scheme(s8, 1).random(dense(130, 150))),
    "one row times u4": partial(_decoding, Scheme(u4, 1, 32, True)),
    "few rows times s4": partial(_decoding, Scheme(s4, 1, 128), 3),
    "one row times s8": partial(_decoding, Scheme(s8, 0)),
    "one row times f8": partial(_decoding, Scheme(e4m3, 1, 64)),
}
