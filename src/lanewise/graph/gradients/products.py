"""Gradients of `matmul` and `linear`."""

import math
from typing import Any

from lanewise.api.functions import matmul
from lanewise.graph.gradients.rules import Call, rule
from lanewise.primitives.matmul import InnerProduct, MatrixProduct


def _as_rows(array: Any) -> Any:
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


@rule(InnerProduct)
def _linear(call: Call, dy: Any) -> tuple[Any, ...]:
    x, weight = call.inputs
    return (
        matmul(dy, weight) if call.wanted[0] else None,
        matmul(_as_rows(dy).T, _as_rows(x), dtype=weight.dtype) if call.wanted[1] else None,
    )


def _summed_product(left: Any, right: Any, like: Any) -> Any:
    """`left @ right`, summed over the batch axes that `like` was broadcast along. They join the product's depth."""
    batch = max(left.ndim, right.ndim) - 2
    left, right, padded = (each.reshape((1,) * (batch + 2 - each.ndim) + each.shape) for each in (left, right, like))
    summed = [axis for axis in range(batch) if padded.shape[axis] == 1 != left.shape[axis] == right.shape[axis]]
    if summed:
        kept = [axis for axis in range(batch) if axis not in summed]
        depth = math.prod(left.shape[axis] for axis in (*summed, -1))
        left, right = (
            left.transpose(*kept, batch, *summed, batch + 1),
            right.transpose(*kept, *summed, batch, batch + 1),
        )
        left = left.reshape(*left.shape[: len(kept) + 1], depth)
        right = right.reshape(*right.shape[: len(kept)], depth, right.shape[-1])
    return matmul(left, right, dtype=like.dtype)


@rule(MatrixProduct)
def _matmul(call: Call, dy: Any) -> tuple[Any, ...]:
    a, b = call.inputs
    right, dy = (b, dy) if b.ndim > 1 else (b[:, None], dy[..., None])
    left, dy = (a, dy) if a.ndim > 1 else (a[None], dy[..., None, :])
    return (
        _summed_product(dy, right.mT, left).reshape(a.shape) if call.wanted[0] else None,
        _summed_product(left.mT, dy, right).reshape(b.shape) if call.wanted[1] else None,
    )
