"""Attention, a band of queries at a time, with the whole softmax of each."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_BAND_SCORES = 2**20


@np.errstate(all="ignore")
def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
) -> NDArray[np.float64]:
    q, k, v = (np.asarray(array, np.float64) for array in (q, k, v))
    if q.ndim > 2 and k.shape[-3]:
        k, v = (np.repeat(array, q.shape[-3] // array.shape[-3], axis=-3) for array in (k, v))
    heads, queries, keys = np.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2]), q.shape[-2], k.shape[-2]
    q, k, v = (np.broadcast_to(array, (*heads, *array.shape[-2:])) for array in (q, k, v))
    mask = np.broadcast_to(True if mask is None else mask, (*heads, queries, keys))
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale

    y, height = np.zeros((*heads, queries, v.shape[-1])), _BAND_SCORES // max(keys, 1) + 1
    for head in np.ndindex(*heads):
        for top in range(0, queries, height):
            band = (*head, slice(top, top + height))
            added = np.where(mask[band], 0, -np.inf) if mask.dtype == np.bool_ else mask[band].astype(np.float64)
            if is_causal:
                added[np.arange(keys) > top + np.arange(len(added))[:, None]] = -np.inf
            y[band] = _weighted_means(q[band] @ k[head].T * scale + added, added != -np.inf, v[head])
    return y


def _weighted_means(
    scores: NDArray[np.float64], seen: NDArray[np.bool_], v: NDArray[np.float64]
) -> NDArray[np.float64]:
    """What a query does not see takes no part, even if it is not finite."""
    scores = np.where(seen, scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True, initial=np.finfo(np.float64).min))
    is_finite = np.isfinite(v).all(axis=1)
    sums = weights[:, is_finite] @ v[is_finite]
    for key in np.flatnonzero(~is_finite):
        sums += np.where(seen[:, key, None], weights[:, key, None] * v[key], 0)
    totals = weights.sum(axis=1, keepdims=True)
    return np.asarray(np.where(totals == 0, 0, sums / totals))
