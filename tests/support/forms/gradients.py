"""The gradients of convolutions, pools and norms."""

import numpy as np

import lanewise as lw
from lanewise.api.grad.convolution import conv_input, conv_weight
from lanewise.kernels.scatter import scatter


def _zeros(*shape):
    return np.zeros(shape, np.float32)


def _weight_gradient(channels, weight, **options):
    x, dy = _zeros(8, channels, 29 + weight[2], 29 + weight[3]), _zeros(8, weight[0], 30, 30)
    return lambda: conv_weight(x, weight, dy, **options)


def _backward(function, *shapes):
    def run():
        y, pullback = lw.vjp(function, *(_zeros(*shape) for shape in shapes))
        return pullback(y)

    return run


MAY_SPILL = {scatter}  # an unrolled window has a constant for each tap, and reloads one
FORMS = {
    "Winograd's weights": _weight_gradient(64, (64, 64, 3, 3)),
    "depthwise weights": _weight_gradient(40, (40, 1, 3, 3), groups=40),
    "depthwise weights in place": lambda: conv_weight(
        _zeros(2, 9, 9, 64).transpose(0, 3, 1, 2),
        (64, 1, 7, 7),
        _zeros(2, 9, 9, 64).transpose(0, 3, 1, 2),
        padding=3,
        groups=64,
    ),
    "depthwise input": lambda: conv_input(
        (2, 64, 9, 9), _zeros(64, 1, 3, 3), _zeros(2, 4, 4, 64).transpose(0, 3, 1, 2), stride=2, groups=64
    ),
    "max pool": _backward(lambda x: lw.max_pool(x, 3, stride=2), (2, 19, 9, 9)),
    "take": _backward(lambda x: lw.take(x, np.array([2, 0, 2])), (9, 70)),
    "take at computed indices": lambda: lw.jit(lw.take)(_zeros(9, 70), np.zeros(40, np.int64)),
    "layer norm": _backward(lw.layer_norm, (9, 70), (70,), (70,)),
}
