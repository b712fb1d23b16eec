"""Conversions, and products and pools in types other than float32."""

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn

from support.arrays import channels_last, dense
from support.calls import call


def _product(function, x, weight, types, **options):
    return call(function, x._replace(dtype=types[0]), weight._replace(dtype=types[-1]), **options)


_INT8 = (np.uint8, np.int8)
_CALLS = {
    "to bfloat16": call("reorder", dense(301, 331), dtype=bfloat16),
    "from float16": call("reorder", dense(301, 331, dtype=np.float16), dtype=np.float32),
    "to float8, transposed": call("reorder", dense(301, 331), dtype=float8_e4m3fn, layout="ba"),
    "to blocks": call("reorder", dense(64, 37, 3, 3), layout="OIhw4i16o4i"),
    "int8 conv": _product("conv", channels_last(1, 21, 13, 14), dense(70, 21, 3, 3), _INT8, padding=1, as_layer=True),
    "int8 matmul": _product("matmul", dense(75, 130), dense(130, 150), [np.int8]),
    "bfloat16 linear": _product("linear", dense(75, 130), dense(150, 130), [bfloat16], as_layer=True),
    "float64 linear": _product("linear", dense(75, 130), dense(150, 130), [np.float64]),
    "float16 mean": call("avg_pool", channels_last(2, 37, 19, 21, dtype=np.float16), kernel_size=2),
    "int8 max": call("max_pool", channels_last(2, 70, 39, 75, dtype=np.int8), kernel_size=3, stride=2),
}
FORMS = {name: case.run_on_zeros for name, case in _CALLS.items()}
