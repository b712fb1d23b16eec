"""Reductions, softmax and the norms."""

from typing import Any, NamedTuple

import numpy as np

import lanewise as lw
from support.arrays import Form, channels_last, dense, zeros


class Case(NamedTuple):
    """The call is `function(x, *arguments, *parameters, **options)`, and the parameters are given by their shapes."""

    function: str
    x: Form
    arguments: tuple = ()
    parameters: Any = ()
    options: Any = None

    def run(self, x, parameters, module=lw, **options):
        return getattr(module, self.function)(x, *self.arguments, *parameters, **(self.options or {}), **options)

    def run_on_zeros(self):
        return self.run(zeros(self.x), [np.zeros(shape, np.float32) for shape in self.parameters])


CASES = {
    "sum of everything": Case("reduce", dense(131, 263), ("sum",)),
    "max along": Case("reduce", dense(7, 5, 37), ("max", -1)),
    "min across": Case("reduce", dense(3, 21, 85), ("min", 1)),
    "softmax of short rows": Case("softmax", dense(7, 37)),
    "softmax across": Case("softmax", dense(2, 21, 5, 17), (1,)),
    "softmax in parts": Case("log_softmax", dense(4200, 3), (0,)),
    "layer norm": Case("layer_norm", dense(3, 2101), (), [(2101,)] * 2),
    "group norm": Case("group_norm", dense(2, 6, 9, 21), (2,), [(6,)] * 2),
    "group norm, channels last": Case("group_norm", channels_last(2, 35, 9, 21), (7,), [(35,)] * 2),
    "batch norm": Case("batch_norm", channels_last(2, 35, 3, 5), (), [(35,)] * 4),
    "local response": Case("local_response_norm", dense(2, 7, 3, 13), (5, 0.5)),
    "local response, channels last": Case("local_response_norm", channels_last(2, 37, 3, 2), (4, 0.5)),
}
FORMS = {name: case.run_on_zeros for name, case in CASES.items() if "softmax" not in name}
