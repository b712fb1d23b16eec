"""Gradients of convolutions, pools and interpolation."""

import math
from typing import Any

import numpy as np

from lanewise.api.dispatch import call_function
from lanewise.api.grad.convolution import conv_input, conv_transpose_input, conv_transpose_weight, conv_weight
from lanewise.graph.gradients.rules import Call, rule
from lanewise.primitives.conv import Convolution
from lanewise.primitives.conv_transpose import TransposedConvolution
from lanewise.primitives.interpolate import Interpolation
from lanewise.primitives.pool import Pooling
from lanewise.primitives.pool_gradient import InterpolationGradient, PoolingGradient


@rule(Convolution, TransposedConvolution)
def _convolution(call: Call, dy: Any) -> tuple[Any, ...]:
    (x, weight), options, is_direct = call.inputs, call.operator._asdict(), isinstance(call.operator, Convolution)
    of_input, of_weight = (
        conv_input if is_direct else conv_transpose_input,
        conv_weight if is_direct else conv_transpose_weight,
    )
    return (
        of_input(x.shape, weight, dy, **options) if call.wanted[0] else None,
        of_weight(x, weight.shape, dy, dtype=weight.dtype, **options) if call.wanted[1] else None,
    )


@rule(Pooling)
def _pooling(call: Call, dy: Any) -> tuple[Any, ...]:
    (x,), kind = call.inputs, call.operator.kind
    if kind == "adaptive" and math.prod(dy.shape[2:]) == 1:  # a view, which the next step reads in any layout
        return (np.broadcast_to(dy / math.prod(x.shape[2:]), x.shape),)
    arrays = (x, dy) if kind == "max" else (dy,)
    return (call_function(PoolingGradient(call.operator, x.shape), arrays, None, None, None, None),)


@rule(Interpolation)
def _interpolation(call: Call, dy: Any) -> tuple[Any, ...]:
    return (call_function(InterpolationGradient(call.operator, call.inputs[0].shape), (dy,), None, None, None, None),)
