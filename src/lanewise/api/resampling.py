"""Transposed convolution, interpolation, concatenation and channel shuffles."""

import numbers
from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from lanewise.api.arrays import Array, as_array
from lanewise.api.dispatch import Post, call_function
from lanewise.api.layers import Layer
from lanewise.api.operators import flag
from lanewise.api.preparation import check_bias, tensor_of
from lanewise.api.shortcuts import with_shortcut
from lanewise.core.window import MAX_WINDOW_VALUE, Ints, Padding, frozen_option, integer, is_sequence
from lanewise.primitives.conv_transpose import TransposedConvolution
from lanewise.primitives.interpolate import MODES, Interpolation
from lanewise.primitives.joining import ChannelShuffle, Concatenation
from lanewise.runtime.memory import ArrayForm
from lanewise.runtime.plan import MAX_SLOTS

__all__ = ["ConvTranspose", "channel_shuffle", "concat", "conv_transpose", "interpolate"]

_JOINED_AT_ONCE = MAX_SLOTS // 2  # the rest of a call's arrays may be post's


def transposed_convolution(*options: Any) -> TransposedConvolution:
    return TransposedConvolution(*map(frozen_option, TransposedConvolution._fields, options))


@with_shortcut
def conv_transpose(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """Spreads `x[N, C, spatial…]` through `weight[C, out_channels / groups, kernel…]`, in 1-D to 3-D.

    `padding` crops the result, and `output_padding` extends its far side. `"same"` gives `stride` times the size.
    """
    operator = transposed_convolution(stride, padding, output_padding, dilation, groups)
    return call_function(operator, (x, weight), bias, post, dtype, out)


class ConvTranspose(Layer):
    """`conv_transpose` with its weights packed once. It serves any batch and spatial size, in either layout."""

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: Ints = 1,
        padding: Padding = 0,
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        post: Post | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        operator = transposed_convolution(stride, padding, output_padding, dilation, groups)
        weights = [as_array("weight", weight), *([] if bias is None else [as_array("bias", bias)])]
        kernel, *biases = (tensor_of(0, ArrayForm.of(array)) for array in weights)
        operator.check_weight(kernel)
        for tensor in biases:
            check_bias(tensor, kernel.shape[1] * operator.groups)
        super().__init__(operator, weights, post, dtype)


def _scale_factors(value: Any) -> tuple[float, ...]:
    factors = tuple(value) if is_sequence(value) else (value,)
    if not all(isinstance(factor, numbers.Real) and not isinstance(factor, bool) for factor in factors):
        raise TypeError(f"scale_factor must be a number, or one for each spatial axis, not {value!r}")
    return tuple(map(float, factors))


def interpolation(
    size: Any, scale_factor: Any, mode: Any, align_corners: Any, recompute_scale_factor: Any
) -> Interpolation:
    if (size is None) == (scale_factor is None):
        raise ValueError(f"size is {size!r} and scale_factor is {scale_factor!r}; give exactly one of them")
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"mode is {mode!r}; use one of {', '.join(map(repr, MODES))}")
    operator = Interpolation(
        frozen_option("size", size),
        None if scale_factor is None else _scale_factors(scale_factor),
        mode,
        align_corners is not None and flag("align_corners", align_corners),
        recompute_scale_factor is not None and flag("recompute_scale_factor", recompute_scale_factor),
    )
    if operator.align_corners and MODES[mode][0] != "linear":
        raise ValueError(f"align_corners is True, but mode is {mode!r}; it applies only to the linear modes")
    return operator


@with_shortcut
def interpolate(
    x: ArrayLike,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    *,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """Resizes the 1 to 3 spatial axes of `x[N, C, spatial…]` to `size`, or by `scale_factor`.

    `mode` is `"nearest"`, `"nearest-exact"` or `"linear"`, whose other names are `"bilinear"` and `"trilinear"`.
    """
    operator = interpolation(size, scale_factor, mode, align_corners, recompute_scale_factor)
    return call_function(operator, (x,), None, post, dtype, out)


def concat(
    arrays: Sequence[ArrayLike],
    axis: int = 0,
    *,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """Joins arrays along an axis that they have. The result is laid out as the largest of them."""
    if not isinstance(arrays, list | tuple):
        raise TypeError(f"arrays must be a list or tuple of arrays, not {type(arrays).__name__}")
    if not arrays:
        raise ValueError("arrays is empty; give at least one array")
    return _joined(axis, post, dtype, out, *arrays)


@with_shortcut
def _joined(axis: int, post: Post | None, dtype: DTypeLike | None, out: Array | None, *parts: ArrayLike) -> Any:
    axis, arrays = integer("axis", axis, least=-MAX_WINDOW_VALUE), list(parts)
    if len(arrays) > _JOINED_AT_ONCE:
        whole = Concatenation(axis, len(arrays))
        checked: list[Any] = list(map(as_array, whole.names, arrays))
        whole.check(*(tensor_of(0, ArrayForm.of(array)) for array in checked))  # so that an error names the right one
        arrays = checked
    while len(arrays) > _JOINED_AT_ONCE:
        arrays = [concat(arrays[n : n + _JOINED_AT_ONCE], axis) for n in range(0, len(arrays), _JOINED_AT_ONCE)]
    return call_function(Concatenation(axis, len(arrays)), tuple(arrays), None, post, dtype, out)


@with_shortcut
def channel_shuffle(
    x: ArrayLike,
    groups: int,
    *,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """Divides the channels of `x[N, C, …]` into groups, and takes one from each group in turn."""
    return call_function(ChannelShuffle(integer("groups", groups)), (x,), None, post, dtype, out)
