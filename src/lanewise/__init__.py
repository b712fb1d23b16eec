"""Deep-learning primitives for CPUs, generated as machine code from Python."""

from lanewise.api import attending, elementwise, normalization, recurrent, resampling
from lanewise.api.attending import *  # noqa: F403
from lanewise.api.blocked import Blocked
from lanewise.api.elementwise import *  # noqa: F403
from lanewise.api.functions import adaptive_avg_pool, avg_pool, conv, linear, matmul, max_pool, reorder
from lanewise.api.layers import AvgPool, Conv, Linear, MaxPool
from lanewise.api.normalization import *  # noqa: F403
from lanewise.api.quantization import dequantize, quantize
from lanewise.api.quantized import Quantized
from lanewise.api.recurrent import *  # noqa: F403
from lanewise.api.resampling import *  # noqa: F403
from lanewise.api.settings import get_num_threads, precision, set_num_threads, target
from lanewise.api.taking import take
from lanewise.graph import jit
from lanewise.graph.exporting import export
from lanewise.graph.gradients import vjp

__version__ = "0.1.0"

__all__ = [
    "AvgPool",
    "Blocked",
    "Conv",
    "Linear",
    "MaxPool",
    "Quantized",
    "adaptive_avg_pool",
    "avg_pool",
    "conv",
    "dequantize",
    "export",
    "get_num_threads",
    "jit",
    "linear",
    "matmul",
    "max_pool",
    "precision",
    "quantize",
    "reorder",
    "set_num_threads",
    "take",
    "target",
    "vjp",
]
__all__ += attending.__all__
__all__ += elementwise.__all__
__all__ += normalization.__all__
__all__ += recurrent.__all__
__all__ += resampling.__all__
