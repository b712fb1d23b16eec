"""Operators that are spelled in others before translation, mostly by PyTorch's own formulas."""

from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from lanewise.core.layout import order_of
from lanewise.torch.translation import example_layout

aten = torch.ops.aten

_PYTORCHS_OWN = """
    addcdiv addcmul elu_backward gelu_backward glu glu_backward hardshrink hardsigmoid_backward hardswish_backward
    leaky_relu_backward lerp mish_backward mse_loss mse_loss_backward pixel_shuffle pixel_unshuffle
    sigmoid_backward silu_backward softplus_backward stack tanh_backward _prelu_kernel_backward _weight_norm_interface
"""


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    """The mask does not depend on `x`, so all of a graph's are drawn first. It is the one that eager mode draws."""
    if train is False or not 0 < p < 1 or x.device.type != "cpu" or free_unbacked_symbols(x):
        return NotImplemented
    order = order_of(*example_layout(torch.empty_like(x)))
    blank = torch.empty([x.shape[axis] for axis in order], dtype=torch.bool, device=x.device)
    mask = torch.bernoulli(blank, 1 - p).permute([*map(order.index, range(x.ndim))])
    return x * mask * (1 / (1 - p)), mask


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    **get_decompositions([getattr(aten, name) for name in _PYTORCHS_OWN.split()]),
    aten.native_dropout.default: _dropout,
}
