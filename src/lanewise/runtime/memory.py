"""Memory that vector code can read without straddling cache lines."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.memory import CACHE_LINE


def aligned_zeros(size: int) -> NDArray[np.uint8]:
    block = np.zeros(size + CACHE_LINE, np.uint8)
    start = -block.ctypes.data % CACHE_LINE
    return block[start : start + size]
