"""Convolutions and pools."""

import math
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.onnx import types
from lanewise.onnx.operators.table import Call, Ints, Value, operator

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")


def _per_axis(name: str, values: Ints | None, count: int, default: int) -> list[int]:
    if values and len(values) != count:
        raise ValueError(f"{name} is {list(values)}, but must have {count} values")
    return list(values or [default] * count)


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def _explicit(rank: int, strides: Ints | None, dilations: Ints | None, pads: Ints | None) -> dict[str, Any]:
    ends = _per_axis("pads", pads, 2 * rank, 0)
    return {
        "stride": _per_axis("strides", strides, rank, 1),
        "dilation": _per_axis("dilations", dilations, rank, 1),
        "padding": list(zip(ends[:rank], ends[rank:], strict=True)),
    }


def _window(
    x: Value, kernel: Ints, strides: Ints | None, dilations: Ints | None, pads: Ints | None, auto_pad: str
) -> dict[str, Any]:
    options = _explicit(len(kernel), strides, dilations, None if auto_pad == "VALID" else pads)
    if auto_pad.startswith("SAME"):
        axes = zip(x.shape[2:], kernel, options["stride"], options["dilation"], strict=True)
        options["padding"] = [
            _halves(max(0, (size - 1) // stride * stride + (taps - 1) * dilation + 1 - size), auto_pad)
            for size, taps, stride, dilation in axes
        ]
    return options


def _kernel(weight: Value, stated: Ints | None) -> Ints:
    if stated and tuple(stated) != weight.shape[2:]:
        raise ValueError(f"kernel_shape is {list(stated)}, which is not the weight's")
    return list(weight.shape[2:])


def conv_options(
    x: Value,
    weight: Value,
    *,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> dict[str, Any]:
    """`lw.conv`'s keywords, for any of ONNX's convolutions."""
    return {**_window(x, _kernel(weight, kernel_shape), strides, dilations, pads, auto_pad), "groups": group}


@operator("Conv", passes=conv_options, auto_pad=AUTO_PADS)
def conv(x: Value, weight: Value, bias: Value = None, **attributes: Any) -> Value:
    return lw.conv(x, weight, bias, **conv_options(x, weight, **attributes))


@operator("ConvTranspose", auto_pad=AUTO_PADS)
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value = None,
    *,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    auto_pad: str = "NOTSET",
    group: int = 1,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
) -> Value:
    kernel = _kernel(weight, kernel_shape)
    options = _explicit(len(kernel), strides, dilations, None if auto_pad == "VALID" else pads)
    extras, padding = _per_axis("output_padding", output_padding, len(kernel), 0), options["padding"]
    for axis, (size, taps, extra) in enumerate(zip(x.shape[2:], kernel, extras, strict=True)):
        stride = options["stride"][axis]
        whole = (size - 1) * stride + (taps - 1) * options["dilation"][axis] + 1 + extra
        if output_shape or auto_pad.startswith("SAME"):
            excess = whole - (output_shape[axis - len(kernel)] if output_shape else size * stride)
            padding[axis] = _halves(excess, auto_pad) if excess > 0 else (0, excess)
        padding[axis] = padding[axis][0], padding[axis][1] - extra
    return lw.conv_transpose(x, weight, bias, groups=group, **options)


@operator("CausalConvWithState", outputs=2, activation=("none", "silu", "swish"))
def causal_conv(
    x: Value, weight: Value, bias: Value = None, past: Value = None, *, dilation: int = 1, activation: str = "none"
) -> Value:
    batch, channels, length = x.shape
    kept = batch, channels, (weight.shape[-1] - 1) * dilation
    if past is not None and past.shape != kept:
        raise ValueError(f"the state must have the shape {list(kept)}")
    whole = np.concatenate([np.broadcast_to(np.zeros((), x.dtype), kept) if past is None else past, x], 2)
    post = None if activation == "none" else lw.silu
    y = lw.conv(whole, weight, bias, dilation=dilation, groups=channels, post=post) if length else x
    return y, whole[..., length:]


def pool_options(
    x: Value,
    *,
    kernel_shape: Ints,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> dict[str, Any]:
    options = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    return {**options, "kernel_size": kernel_shape, "ceil_mode": bool(ceil_mode)}


@operator("MaxPool", of=types.FLOATS | types.BYTES, passes=pool_options, auto_pad=AUTO_PADS)
def max_pool(x: Value, *, storage_order: int = 0, **attributes: Any) -> Value:
    return lw.max_pool(x, **pool_options(x, **attributes))


def _disputed_average(call: Call) -> str:
    """ONNX Runtime and PyTorch leave out the taps beyond the padding, but the standard's dilated example does not."""
    options = call.options
    is_disputed = (
        options.get("ceil_mode") and options.get("count_include_pad") and max(options.get("dilations") or [1]) > 1
    )
    return "with dilations, ceil_mode and count_include_pad together" if is_disputed else ""


@operator("AveragePool", passes=pool_options, declines=_disputed_average, auto_pad=AUTO_PADS)
def average_pool(x: Value, *, count_include_pad: int = 0, **attributes: Any) -> Value:
    return lw.avg_pool(x, count_include_pad=bool(count_include_pad), **pool_options(x, **attributes))


@operator("LpPool", passes=pool_options, auto_pad=AUTO_PADS, ceil_mode=(0,))
def lp_pool(x: Value, *, p: int = 2, **attributes: Any) -> Value:
    options, taps = pool_options(x, **attributes), math.prod(attributes["kernel_shape"])
    return lw.avg_pool(lw.pow(lw.abs(x), p), post=lambda mean: lw.pow(mean * taps, 1 / p), **options)


def _spatial_axes(x: Value) -> tuple[int, ...]:
    if x.ndim < 3:
        raise ValueError("the input must be [N, C, spatial…]")
    return tuple(range(2, x.ndim))


@operator("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return lw.adaptive_avg_pool(x, 1) if 3 <= x.ndim <= 5 else lw.reduce(x, "mean", _spatial_axes(x), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return lw.reduce(x, "max", _spatial_axes(x), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return lw.reduce(x, "norm", _spatial_axes(x), keepdims=True, p=p)
