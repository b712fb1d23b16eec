"""Transposed convolution and interpolation."""

from support.resampling_cases import INTERPOLATIONS, TRANSPOSED

_LIKE_OTHERS = ("stride and dilation", "deep, in 3-D", "long kernel, one output", "whole frames", "stride of 1")
FORMS = {name: case.run_on_zeros for name, case in (TRANSPOSED | INTERPOLATIONS).items() if name not in _LIKE_OTHERS}
