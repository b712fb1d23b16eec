"""The gradients of pools and of `interpolate`. The options are those of the forward call."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from lanewise.api import operators
from lanewise.api.arrays import Array, as_array
from lanewise.api.dispatch import Post, call_function
from lanewise.api.grad.convolution import shape_option
from lanewise.api.resampling import interpolation
from lanewise.core.window import Ints, Padding
from lanewise.primitives.pool import Pooling
from lanewise.primitives.pool_gradient import InterpolationGradient, PoolingGradient


def max_pool_input(
    x: ArrayLike,
    dy: ArrayLike,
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
    """The gradient of `max_pool`'s input. A window's goes to its last NaN, or else to the first of its largest."""
    x, forward = as_array("x", x), operators.pooling("max", kernel_size, stride, padding, dilation, ceil_mode)
    return call_function(PoolingGradient(forward, x.shape), (x, dy), None, post, dtype, out)


def avg_pool_input(
    input_size: Sequence[int],
    dy: ArrayLike,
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
    """The gradient of `avg_pool`'s input, whose shape is `input_size`."""
    forward = operators.pooling(
        operators.average_kind(count_include_pad), kernel_size, stride, padding, dilation, ceil_mode
    )
    return call_function(
        PoolingGradient(forward, shape_option("input_size", input_size)), (dy,), None, post, dtype, out
    )


def adaptive_avg_pool_input(
    input_size: Sequence[int],
    dy: ArrayLike,
    *,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """The gradient of `adaptive_avg_pool`'s input, whose shape is `input_size`."""
    dy = as_array("dy", dy)
    operator = PoolingGradient(Pooling("adaptive", dy.shape[2:]), shape_option("input_size", input_size))
    return call_function(operator, (dy,), None, post, dtype, out)


def interpolate_input(
    input_size: Sequence[int],
    dy: ArrayLike,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    *,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """The gradient of `interpolate`'s input, whose shape is `input_size`. Without a factor, the size is `dy`'s."""
    dy = as_array("dy", dy)
    size = dy.shape[2:] if scale_factor is None else None
    forward = interpolation(size, scale_factor, mode, align_corners, recompute_scale_factor)
    operator = InterpolationGradient(forward, shape_option("input_size", input_size))
    return call_function(operator, (dy,), None, post, dtype, out)
