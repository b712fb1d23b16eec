"""ONNX Runtime's forms of attention."""

from typing import Any

import numpy as np

import lanewise as lw
from lanewise.onnx import types
from lanewise.onnx.operators.attention import after, attend, join_heads, rotate, split_heads
from lanewise.onnx.operators.fused import plus
from lanewise.onnx.operators.fused_quantized import matmul_to_float
from lanewise.onnx.operators.shapes import pad, parts
from lanewise.onnx.operators.table import MICROSOFT, Ints, Value, listed, only, operator


def _masked(
    q: Value,
    k: Value,
    v: Value,
    padding: Value,
    bias: Value,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> Value:
    """`padding` has each batch's number of keys, or a zero for each key that is hidden."""
    batch, _, keys, _ = k.shape
    if padding is not None:
        padding = padding.astype(np.float32)
        if padding.shape == (batch,):
            padding = padding.reshape(batch, 1) - np.arange(keys, dtype=np.float32)
        if padding.ndim not in (2, 3):
            raise ValueError("the mask must be [batch], [batch, keys] or [batch, queries, keys]")
        added = np.where(padding > 0, np.zeros((), q.dtype), np.array(mask_filter_value, q.dtype))
        bias = plus(added[:, None, None] if added.ndim == 2 else added[:, None], bias)
    is_causal = unidirectional and q.shape[2] > 1
    return join_heads(attend(q, k, v, bias, keys - q.shape[2] if is_causal else None, scale or None))


@operator(MICROSOFT + "Attention", outputs=2, passes=_masked, do_rotary=(0,), past_present_share_buffer=(0,))
def self_attention(
    x: Value,
    weight: Value,
    bias: Value = None,
    padding: Value = None,
    past: Value = None,
    score_bias: Value = None,
    *,
    qkv_hidden_sizes: Ints = (),
    **attributes: Any,
) -> Value:
    return _from_projection(lw.linear(x, weight.T, bias), padding, past, score_bias, qkv_hidden_sizes, **attributes)


@operator(
    MICROSOFT + "QAttention",
    of=types.BYTES,
    outputs=2,
    gives=lambda call: [call.types[2]] * 2,
    passes=_masked,
    do_rotary=(0,),
    past_present_share_buffer=(0,),
)
def quantized_attention(
    x: Value,
    weight: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    padding: Value = None,
    x_zero: Value = None,
    weight_zero: Value = None,
    past: Value = None,
    **attributes: Any,
) -> Value:
    projected = matmul_to_float(x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _from_projection(projected, padding, past, None, (), **attributes)


def _from_projection(
    projected: Value, padding: Value, past: Value, score_bias: Value, sizes: Ints, **attributes: Any
) -> Value:
    sizes = sizes or [projected.shape[-1] // 3] * 3
    q, k, v = (split_heads(part, attributes["num_heads"]) for part in parts(projected, sizes, 2))
    if past is not None:
        k, v = after(past[0], k), after(past[1], v)
    return _masked(q, k, v, padding, score_bias, **attributes), np.stack([k, v]) if k.shape == v.shape else None


@operator(MICROSOFT + "MultiHeadAttention", outputs=3, passes=_masked)
def multi_head_attention(
    q: Value,
    k: Value,
    v: Value,
    bias: Value = None,
    padding: Value = None,
    score_bias: Value = None,
    past_k: Value = None,
    past_v: Value = None,
    **attributes: Any,
) -> Value:
    if bias is not None:
        width = q.shape[-1]
        q = q + bias[:width]
        k, v = (k + bias[width : 2 * width], v + bias[2 * width :]) if k.ndim == 3 else (k, v)
    q, k, v = (split_heads(each, attributes["num_heads"]) for each in (q, k, v))
    k, v = after(past_k, k), after(past_v, v)
    return _masked(q, k, v, padding, score_bias, **attributes), k, v


@operator(MICROSOFT + "RotaryEmbedding", scale=(1.0,), is_packed_batching=(0,))
def rotary(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    if positions.size == 1:  # the first position
        positions = (positions.reshape(1, 1).astype(np.float64) + np.arange(float(x.shape[-2]))).astype(np.int32)
    heads = num_heads or x.shape[-1] // (2 * cos.shape[-1])
    return rotate(
        x, cos, sin, positions, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=rotary_embedding_dim
    )


@operator(MICROSOFT + "GroupQueryAttention", outputs=3, static="lasts total", softcap=(0.0,), smooth_softmax=(0, -1))
def grouped_attention(
    q: Value,
    k: Value | None,
    v: Value | None,
    past_k: Value | None,
    past_v: Value | None,
    lasts: Any,
    total: Any,
    cos: Value = None,
    sin: Value = None,
    positions: Value = None,
    score_bias: Value = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
) -> Value:
    """`lasts` has the position of each batch's last key. The caches may be longer than what they hold."""
    counts = [num_heads, kv_num_heads, kv_num_heads]
    q, k, v = parts(split_heads(q, sum(counts)), counts, 1) if k is None else map(split_heads, (q, k, v), counts)
    (batch, _, length, _), total, held = q.shape, only(total), 0 if past_k is None else past_k.shape[2]
    ends = np.array([only(each) + 1 for each in listed(lasts)])
    starts = np.zeros_like(ends) if length == total else ends - length
    if len(ends) != batch or starts.min() < 0 or starts.max() > held or not ends.max() <= total <= held + length:
        raise IndexError(
            f"lengths of {ends.tolist()} and a total of {total} do not suit {held} old and {length} new keys"
        )
    places = starts[:, None] + np.arange(length)
    if do_rotary:
        if cos is None or sin is None:
            raise ValueError("do_rotary needs the tables of cosines and sines")
        options = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * cos.shape[-1]}
        q, k = (rotate(each, cos, sin, places if positions is None else positions, **options) for each in (q, k))

    def cached(past: Value, new: Value) -> Value:
        rows = (
            [(slice(None), starts[0])]
            if starts.min() == starts.max()
            else [(slice(n, n + 1), starts[n]) for n in range(batch)]
        )
        joined = [after(past[row, :, :start] if start else None, new[row]) for row, start in rows]
        joined = [pad(each, [0, max(held, total) - each.shape[2]], axes=[2]) for each in joined]
        return np.concatenate(joined) if len(joined) > 1 else joined[0]

    k, v = cached(past_k, k), cached(past_v, v)
    keys, places = np.arange(ends.max()), places[:, None, :, None]
    seen = (keys <= places) & (keys < ends.reshape(-1, 1, 1, 1))
    seen &= keys > places - local_window_size if local_window_size > 0 else True
    mask = None if seen.all() else seen
    if score_bias is not None:
        mask = np.where(seen, score_bias[..., : len(keys)], np.array(-np.inf, q.dtype))
    return join_heads(attend(q, k[:, :, : len(keys)], v[:, :, : len(keys)], mask, None, scale or None)), k, v
