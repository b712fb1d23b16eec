"""Plain float64 NumPy versions of the operators, for tests and `lanewise check`.

They take the public functions' arguments, less `post`, `dtype` and `out`, and trust them to be valid.
"""

from lanewise.reference.convolution import conv
from lanewise.reference.layouts import from_buffer, to_buffer
from lanewise.reference.pooling import adaptive_avg_pool, avg_pool, max_pool
from lanewise.reference.products import linear, matmul

__all__ = ["adaptive_avg_pool", "avg_pool", "conv", "from_buffer", "linear", "matmul", "max_pool", "to_buffer"]
