"""Convolutions that the cost model gives to Winograd on every target."""

import numpy as np

import lanewise as lw
from lanewise.kernels.winograd_weights import transform_weights

MAY_SPILL = (transform_weights,)


def _zeros(*shape):
    return np.zeros(shape, np.float32)


FORMS = {
    "channels first": lambda: lw.conv(_zeros(2, 70, 45, 47), _zeros(128, 70, 3, 3), padding=1),
    "channels last": lambda: lw.Conv(_zeros(128, 300, 3, 3))(_zeros(2, 30, 30, 300).transpose(0, 3, 1, 2)),
}
