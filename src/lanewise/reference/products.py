"""Matrix products."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_BLOCK_COLUMNS = 512


@np.errstate(all="ignore")
def matmul(a: ArrayLike, b: ArrayLike) -> NDArray[np.float64]:
    a, b = np.asarray(a, np.float64), np.asarray(b)
    if b.ndim == 1:
        return np.asarray(a @ b.astype(np.float64))
    # A language model's weights are widened a block at a time, not all at once.
    blocks = np.array_split(b, b.shape[-1] // _BLOCK_COLUMNS + 1, axis=-1)
    return np.concatenate([a @ block.astype(np.float64) for block in blocks], axis=-1)


@np.errstate(all="ignore")
def linear(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> NDArray[np.float64]:
    y = matmul(x, np.transpose(weight))
    if bias is not None:
        y += np.asarray(bias, np.float64)
    return y
