"""Recurrent networks."""

import numpy as np
from ml_dtypes import bfloat16

from lanewise.kernels.recur import recur
from support.networks import BIASED, Case

_CASES = {
    "lstm": Case("lstm", given=("state",)),
    "projected lstm": Case("lstm", roles=(*BIASED, "weight_peephole"), projection=9, given=("lengths",)),
    "gru": Case("lbr_gru", hidden=32, dtype=bfloat16),
    "attention-gated gru": Case("gru", hidden=32, given=("attention",), dtype=np.float16),
    "wide rnn": Case("tanh", hidden=1100),
    "int8 lstm": Case("lstm", is_quantized=True),
}
MAY_SPILL = {recur}  # in its gates; test_recurrent.py reads its products' loops
FORMS = {name: lambda case=case: case.layer()(**case.inputs()) for name, case in _CASES.items()}
