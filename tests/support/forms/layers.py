"""Layers whose epilogues or tiles take every register."""

import numpy as np

import lanewise as lw


def _zeros(*shape):
    return np.zeros(shape, np.float32)


def _pixels(channels):
    return _zeros(1, 20, 20, channels).transpose(0, 3, 1, 2)


FORMS = {
    "three vectors of columns": lambda: lw.Conv(_zeros(24, 96, 1, 1))(_pixels(96)),
    "depthwise with silu": lambda: lw.Conv(_zeros(32, 1, 3, 3), groups=32, post=lw.silu)(_pixels(32)),
}
