"""Attention."""

import numpy as np

from lanewise.kernels.attention_panels import attend_by_panels
from lanewise.kernels.attention_rows import attend_by_rows
from support.attention_cases import CASES

MAY_SPILL = {attend_by_panels, attend_by_rows}  # the constants of exp; test_attention.py reads their tiles

FORMS = {name: case.run_on_zeros for name, case in CASES.items()}
FORMS |= {f"{name} in float16": CASES[name].typed(np.float16).run_on_zeros for name in ("panels, causal", "rows")}
