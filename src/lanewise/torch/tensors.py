"""PyTorch's tensors as arrays. `Tensor.numpy` would count as a write, and leave the tensor unable to grow."""

import ctypes
import mmap
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from lanewise.api.arrays import Array, numpy_dtype
from lanewise.core.dtypes import BFLOAT16
from lanewise.core.layout import Order
from lanewise.runtime.memory import ArrayForm

NUMPY_DTYPES = {
    torch.bfloat16: numpy_dtype(BFLOAT16),
    **{
        getattr(torch, name): np.dtype(name)
        for name in ("float64", "float32", "float16", "int64", "int32", "int16", "int8", "uint8", "bool")
    },
}
TORCH_DTYPES = {theirs: ours for ours, theirs in NUMPY_DTYPES.items()}

address_of: Callable[[torch.Tensor], int] = torch.Tensor.const_data_ptr

HUGE_PAGE = 2**21

_madvise = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)(
    ("madvise", ctypes.CDLL(None))
)
_NOWHERE = 4096  # aligned, and never read


def form_of(tensor: torch.Tensor) -> ArrayForm:
    dtype = NUMPY_DTYPES[tensor.dtype]
    return ArrayForm(dtype, tuple(tensor.shape), tuple([stride * dtype.itemsize for stride in tensor.stride()]))


def array_at(address: int, form: ArrayForm) -> Array:
    """It does not keep the memory alive."""
    interface = {"shape": (form.span[1],), "typestr": "|u1", "data": (address, False), "version": 3}
    return form.over(np.asarray(SimpleNamespace(__array_interface__=interface)), 0)


def movable_array(form: ArrayForm) -> tuple[Array, ctypes.c_size_t]:
    """An array and the word that holds its address. Moving one takes a twentieth of the time of making one."""
    array = array_at(_NOWHERE, form)
    return array, ctypes.c_size_t.from_address(id(array) + object.__basicsize__)


def prefer_huge_pages(tensor: torch.Tensor) -> None:
    """As NumPy does. Faulting in a large new gradient by small pages takes about as long as computing it."""
    start = address_of(tensor)
    first, end = -(-start // HUGE_PAGE) * HUGE_PAGE, (start + tensor.nbytes) // HUGE_PAGE * HUGE_PAGE
    if first < end:
        _madvise(first, end - first, mmap.MADV_HUGEPAGE)


def in_order(tensor: torch.Tensor, order: Order) -> torch.Tensor:
    """Itself if it is dense with its axes in this order, and otherwise such a copy."""
    if tensor.permute(order).is_contiguous():
        return tensor
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device).copy_(tensor)


def on_arrays(function: Callable[..., Sequence[Array]], *arguments: Any) -> list[torch.Tensor]:
    """Calls a function of arrays on tensors. The results are row-major copies."""
    results = []
    for array in function(
        *tree_map_only(torch.Tensor, lambda each: array_at(address_of(each), form_of(each)), arguments)
    ):
        results.append(tensor := torch.empty(array.shape, dtype=TORCH_DTYPES[array.dtype], device="cpu"))
        array_at(address_of(tensor), form_of(tensor))[...] = array
    return results
