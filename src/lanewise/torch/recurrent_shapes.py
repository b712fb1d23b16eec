"""Lets Dynamo trace a recurrent network, and find its results' shapes from one time step.

PyTorch's own formula loops over time, which is slow to trace and fixes the length in the graph.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

CELLS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def _from_one_step(formula: Callable[..., Any]) -> Callable[..., Any]:
    def shapes(x: torch.Tensor, *rest: Any, **named: Any) -> Any:
        # A fake tensor has no values, so this is right wherever no graph is being recorded.
        if type(x) is not FakeTensor or get_proxy_mode() or named or x.ndim != 3 or not x.numel():
            return formula(x, *rest, **named)
        time = int(rest[-1])  # batch_first
        y, *state = formula(x.narrow(time, 0, 1), *rest)
        return y.transpose(0, time).repeat(x.shape[time], 1, 1).transpose(0, time), *state

    return shapes


def allow_recurrent_networks() -> None:
    """Dynamo has no settings that would hold for one back end alone."""
    torch._dynamo.config.allow_rnn = True
    for cell in CELLS:
        operator = getattr(torch.ops.aten, cell).input
        for key in (torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd):
            operator.py_impl(key)(_from_one_step(operator.py_kernels.pop(key)))
