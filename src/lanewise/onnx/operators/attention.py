"""Attention and rotary embeddings."""

import numpy as np

import lanewise as lw
from lanewise.onnx import types
from lanewise.onnx.operators.indexing import take
from lanewise.onnx.operators.shapes import pad
from lanewise.onnx.operators.table import Call, Value, operator


def split_heads(x: Value, heads: int) -> Value:
    """From [batch, length, heads × size] to [batch, heads, length, size], unless it is that already."""
    if x.ndim == 4:
        return x
    batch, length, width = x.shape
    return x.reshape(batch, length, heads, width // heads).transpose(0, 2, 1, 3)


def join_heads(x: Value) -> Value:
    batch, heads, length, size = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, length, heads * size)


def after(past: Value, new: Value) -> Value:
    return new if past is None else np.concatenate([past, new], 2)


def attend(q: Value, k: Value, v: Value, mask: Value, past: int | None, scale: float | None) -> Value:
    """With `past`, it is causal, and that many keys come before the first query's own."""
    if past and past < k.shape[2] - 1:
        seen = np.tri(q.shape[2], k.shape[2], past, np.bool_)
        if mask is None or mask.dtype == np.bool_:
            mask = seen if mask is None else mask & seen
        else:
            mask = np.where(seen, mask, np.array(-np.inf, mask.dtype))
    return lw.attention(q, k, v, mask, is_causal=past == 0, scale=scale)


def _objection(call: Call) -> str:
    mask = "".join(call.types[3:4])
    return "" if call.types[2] == call.types[0] and mask in ("", types.BOOL, call.types[0]) else "of mixed types"


@operator("Attention", outputs=3, declines=_objection)
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value = None,
    past_k: Value = None,
    past_v: Value = None,
    *,
    is_causal: int = 0,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> Value:
    """With a window or a cap on the scores, the standard's function serves instead."""
    k, v = after(past_k, split_heads(k, kv_num_heads)), after(past_v, split_heads(v, kv_num_heads))
    if mask is not None and mask.ndim and (unseen := k.shape[2] - mask.shape[-1]) > 0:
        mask = pad(mask, [0, unseen], False if mask.dtype == np.bool_ else -np.inf, [-1])
    past = 0 if past_k is None else past_k.shape[2]
    y = attend(split_heads(q, q_num_heads), k, v, mask, past if is_causal else None, scale)
    return join_heads(y) if q.ndim == 3 else y, k, v


@operator("RotaryEmbedding")
def rotate(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = split_heads(x, num_heads)
    size = rotary_embedding_dim or heads.shape[-1]
    cos, sin = ((each if positions is None else take(each, positions, 0))[:, None] for each in (cos, sin))
    if size > heads.shape[-1] or size != 2 * cos.shape[-1]:
        raise ValueError(f"the tables must have one column for each pair of the {size} values that turn")
    if interleaved:
        a, b = heads[..., 0:size:2], heads[..., 1:size:2]
    else:
        a, b = heads[..., : size // 2], heads[..., size // 2 : size]
    y = np.stack([a * cos - b * sin, b * cos + a * sin], -1 if interleaved else -2).reshape(*heads.shape[:3], size)
    y = np.concatenate([y, heads[..., size:]], -1) if size < heads.shape[-1] else y
    return join_heads(y) if x.ndim == 3 else y
