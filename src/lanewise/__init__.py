"""Deep-learning primitives for CPUs, generated as machine code from Python."""

from lanewise.api.blocked import Blocked
from lanewise.api.elementwise import clip, maximum, minimum, relu, where
from lanewise.api.exporting import export
from lanewise.api.functions import adaptive_avg_pool, avg_pool, conv, linear, matmul, max_pool, reorder
from lanewise.api.layers import AvgPool, Conv, Linear, MaxPool
from lanewise.api.settings import get_num_threads, precision, set_num_threads, target

__version__ = "0.1.0"

__all__ = [
    "AvgPool",
    "Blocked",
    "Conv",
    "Linear",
    "MaxPool",
    "adaptive_avg_pool",
    "avg_pool",
    "clip",
    "conv",
    "export",
    "get_num_threads",
    "linear",
    "matmul",
    "max_pool",
    "maximum",
    "minimum",
    "precision",
    "relu",
    "reorder",
    "set_num_threads",
    "target",
    "where",
]
