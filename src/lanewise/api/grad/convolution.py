"""The gradients of `conv` and `conv_transpose`. The options are those of the forward call.

The gradient of an input is laid out as `dy` is, and that of the weights is row-major.
"""

import functools
from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from lanewise.api import operators
from lanewise.api.arrays import Array, as_array
from lanewise.api.dispatch import Post, call_function
from lanewise.api.normalization import reduce
from lanewise.api.resampling import transposed_convolution
from lanewise.core.tensor import Tensor
from lanewise.core.window import Ints, Padding, integer, is_sequence
from lanewise.primitives.conv import Convolution
from lanewise.primitives.conv_gradient import ConvolutionWeightGradient, check_gradient, stand_in
from lanewise.primitives.conv_transpose import TransposedConvolution

Shape = tuple[int, ...]


def shape_option(name: str, value: Any) -> Shape:
    if not is_sequence(value):
        raise TypeError(f"{name} must be a shape, such as (8, 3, 32, 32), not {value!r}")
    return tuple([integer(name, size, least=0) for size in value])


@functools.lru_cache(maxsize=1024, typed=True)
def _adjoint(forward: Convolution | TransposedConvolution, x: Shape, weight: Shape, dy: Shape) -> Any:
    """The operator of the other kind that takes `dy` to the shape of `x`, with the same weights."""
    outcome = forward.check(stand_in(x), stand_in(weight))
    check_gradient(Tensor(0, dy, ()), outcome.shape)
    padding = []
    for axis in outcome.problem.axes:  # type: ignore[attr-defined]
        coarse, fine = (axis.size, axis.out) if axis.is_transposed else (axis.out, axis.size)
        padding.append((axis.before, (coarse - 1) * axis.stride + axis.extent - axis.before - fine))
    if isinstance(forward, Convolution):
        return TransposedConvolution(forward.stride, tuple(padding), 0, forward.dilation, forward.groups)
    return Convolution(forward.stride, tuple(padding), forward.dilation, forward.groups)


def _input_gradient(forward: Any, input_size: Any, weight: ArrayLike, dy: ArrayLike, *ending: Any) -> Any:
    weight, dy = as_array("weight", weight), as_array("dy", dy)
    operator = _adjoint(forward, shape_option("input_size", input_size), weight.shape, dy.shape)
    return call_function(operator, (dy, weight), None, *ending)


def conv_input(
    input_size: Sequence[int],
    weight: ArrayLike,
    dy: ArrayLike,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """The gradient of `conv`'s input, whose shape is `input_size`."""
    forward = operators.convolution(stride, padding, dilation, groups)
    return _input_gradient(forward, input_size, weight, dy, post, dtype, out)


def conv_weight(
    x: ArrayLike,
    weight_size: Sequence[int],
    dy: ArrayLike,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """The gradient of `conv`'s weight, whose shape is `weight_size`."""
    forward = operators.convolution(stride, padding, dilation, groups)
    operator = ConvolutionWeightGradient(forward, shape_option("weight_size", weight_size))
    return call_function(operator, (x, dy), None, post, dtype, out)


def conv_bias(
    dy: ArrayLike, *, post: Post | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> Any:
    """The gradient of the bias of `conv` or `conv_transpose`."""
    dy = as_array("dy", dy)
    if not 3 <= len(dy.shape) <= 5:
        raise ValueError(f"dy has shape {dy.shape}; it must be [batch, channels] and 1 to 3 spatial axes")
    return reduce(dy, "sum", (0, *range(2, len(dy.shape))), post=post, dtype=dtype, out=out)


def conv_transpose_input(
    input_size: Sequence[int],
    weight: ArrayLike,
    dy: ArrayLike,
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
    """The gradient of `conv_transpose`'s input, whose shape is `input_size`."""
    forward = transposed_convolution(stride, padding, output_padding, dilation, groups)
    return _input_gradient(forward, input_size, weight, dy, post, dtype, out)


def conv_transpose_weight(
    x: ArrayLike,
    weight_size: Sequence[int],
    dy: ArrayLike,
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
    """The gradient of `conv_transpose`'s weight, whose shape is `weight_size`."""
    forward = transposed_convolution(stride, padding, output_padding, dilation, groups)
    x, dy, shape = as_array("x", x), as_array("dy", dy), shape_option("weight_size", weight_size)
    operator = ConvolutionWeightGradient(_adjoint(forward, x.shape, shape, dy.shape), shape)
    return call_function(operator, (dy, x), None, post, dtype, out)
