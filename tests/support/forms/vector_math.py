"""Kernels with math functions, whose constants may not all fit in registers."""

import lanewise as lw
from lanewise.kernels.map import map_rows
from lanewise.kernels.reduce import reduce_then_map
from support.arrays import dense, zeros
from support.forms.normalization import CASES

FORMS = {
    **{name: case.run_on_zeros for name, case in CASES.items() if "softmax" in name},
    "gelu": lambda: lw.gelu(zeros(dense(301, 331))),
    "sin to a power": lambda: lw.sin(zeros(dense(301, 331)), post=lambda y: y**1.5),
}
MAY_SPILL = {map_rows, reduce_then_map}
