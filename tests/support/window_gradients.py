"""Runs the gradients of convolutions on guarded arrays, and compares them with PyTorch's in float64."""

import numpy as np

from lanewise.api.grad import convolution
from lanewise.core.window import make_window
from support.arrays import assert_gaps_untouched, guarded, normal
from support.calls import assert_rounded_once
from support.dtypes import converted
from support.gradients import torch


def tensor(array):
    return torch.tensor(np.array(array, np.float64), requires_grad=True)


def result_shape(x, weight, stride=1, padding=0, dilation=1, groups=1):
    return (x[0], weight[0], *(axis.out for axis in make_window(weight[2:], stride, padding, dilation).over(x[2:])))


def torch_conv(x, weight, *, stride=1, padding=0, dilation=1, groups=1):
    """With any padding that `conv` takes."""
    window = make_window(tuple(weight.shape[2:]), stride, padding, dilation)
    axes, pad = window.over(x.shape[2:]), torch.nn.functional.pad
    sides = [side for axis in reversed(axes) for side in (axis.before, axis.after)]
    padded = pad(pad(x, [max(side, 0) for side in sides]), [min(side, 0) for side in sides])
    function = getattr(torch.nn.functional, f"conv{len(axes)}d")
    return function(padded, weight, None, window.stride, 0, window.dilation, groups)


def filled(form, values=normal, seed=0, side="end"):
    return guarded(form, converted(values(*form.shape, seed=seed), form.dtype), side)


def assert_accurate(result, exact):
    assert_rounded_once(result, exact, 1e-13 if result.dtype == np.float64 else 1e-5)


def exact_conv_gradients(x, weight, dy, **options):
    inputs = tensor(x), tensor(weight)
    return [each.numpy() for each in torch.autograd.grad(torch_conv(*inputs, **options), inputs, tensor(dy))]


def check_conv_gradients(x, weight, dy, *, values=normal, side="end", of_input=True, **options):
    """The arguments are forms. The weight's gradient is written in the weight's."""
    out = None if 0 in (weight.steps or ()) else guarded(weight, side=side)
    x, weight, dy = (filled(form, values, seed, side) for seed, form in enumerate((x, weight, dy)))
    dx, dw = exact_conv_gradients(x, weight, dy, **options)
    assert_accurate(convolution.conv_weight(x, weight.shape, dy, out=out, **options), dw)
    if out is not None:
        assert_gaps_untouched(out)
    if of_input:
        assert_accurate(convolution.conv_input(x.shape, weight, dy, **options), dx)
