"""The one-call functions.

Axes are in logical order, `N, C, spatial…`, and the memory layout is read from the strides. Each function
also takes `post`, an elementwise function of the result that is fused into the kernel, and `out`, an array
to write the result into.
"""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from lanewise.api import operators
from lanewise.api.arrays import Array
from lanewise.api.blocked import Blocked, check_tag, reorder_blocked
from lanewise.api.dispatch import Post, call_function
from lanewise.api.shortcuts import with_shortcut
from lanewise.core.window import Ints, Padding, frozen_option
from lanewise.primitives.matmul import InnerProduct, MatrixProduct
from lanewise.primitives.pool import Pooling
from lanewise.primitives.reorder import Reorder

__all__ = ["adaptive_avg_pool", "avg_pool", "conv", "linear", "matmul", "max_pool", "reorder"]

_INNER_PRODUCT, _MATRIX_PRODUCT = InnerProduct(), MatrixProduct()


@with_shortcut
def conv(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """Convolves `x[N, C, spatial…]` with `weight[out_channels, C / groups, kernel…]`, in 1-D to 3-D.

    `padding` is an int, one int or one `(before, after)` pair for each axis, `"same"` or `"valid"`.
    """
    operator = operators.convolution(stride, padding, dilation, groups)
    return call_function(operator, (x, weight), bias, post, dtype, out)


@with_shortcut
def linear(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """`x @ weight.T + bias`, for `x[…, in_features]` and `weight[out_features, in_features]`."""
    return call_function(_INNER_PRODUCT, (x, weight), bias, post, dtype, out)


@with_shortcut
def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """`a @ b`, with NumPy's broadcasting."""
    return call_function(_MATRIX_PRODUCT, (a, b), None, post, dtype, out)


@with_shortcut
def max_pool(
    x: ArrayLike,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """The largest value of each window, or NaN if it holds one. `stride` defaults to `kernel_size`."""
    operator = operators.pooling("max", kernel_size, stride, padding, dilation, ceil_mode)
    return call_function(operator, (x,), None, post, dtype, out)


@with_shortcut
def avg_pool(
    x: ArrayLike,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """The mean of each window. `stride` defaults to `kernel_size`."""
    kind = operators.average_kind(count_include_pad)
    operator = operators.pooling(kind, kernel_size, stride, padding, dilation, ceil_mode)
    return call_function(operator, (x,), None, post, dtype, out)


@with_shortcut
def adaptive_avg_pool(
    x: ArrayLike,
    output_size: int | Sequence[int | None],
    *,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """Averages over windows that divide each spatial axis evenly. A size of None keeps the input's."""
    operator = Pooling("adaptive", frozen_option("output_size", output_size))
    return call_function(operator, (x,), None, post, dtype, out)


@with_shortcut
def reorder(
    x: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    layout: str | None = None,
    post: Post | None = None,
    out: Array | Blocked | None = None,
) -> Any:
    """A copy of `x` with the same shape, converted to `dtype` and laid out in memory as a format tag says.

    A plain tag such as `"nhwc"` gives an array, and a blocked one such as `"nChw16c"` a `Blocked`. With no tag, the
    result is laid out as `out`, or else as `x`; a `Blocked` turns back into a row-major array.
    """
    if layout is not None:
        check_tag(layout)
    if isinstance(x, Blocked) or isinstance(out, Blocked) or (layout and not layout.islower()):
        return reorder_blocked(x, dtype, layout, post, out)
    return call_function(Reorder(layout), (x,), None, post, dtype, out)
