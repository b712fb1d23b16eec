"""The gradients of attention and of recurrent networks."""

import numpy as np
from ml_dtypes import bfloat16

from lanewise.api.grad.attention import attention_backward
from lanewise.kernels.attention_gradient import attend_back
from lanewise.kernels.recur import recur
from lanewise.kernels.recur_back import recur_back
from support.networks import Case


def _attention(*mask, **options):
    arrays = [np.zeros((1, 1, 12, 19), np.float32)] * 4
    return attention_backward(*arrays, *mask, **options)


MAY_SPILL = {recur, recur_back, attend_back}  # in their vector math; their own tests read the products' loops
FORMS = {
    "attention": lambda: _attention(np.zeros((12, 12), np.float32), is_causal=True, mask_gradient=True),
    "lstm": lambda: Case(
        "lstm", hidden=32, roles=("weight_ih", "weight_hh"), given=("lengths",), dtype=bfloat16
    ).gradients(wanted=["weight_ih_l0"]),
}
