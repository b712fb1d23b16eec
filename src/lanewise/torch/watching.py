"""Tells whether a tensor has changed, without reading it.

Version counters miss writes through `.data`, NumPy and DLPack. But all of those ask the storage for a pointer that they
may write through, and that clears its copy-on-write mark. So a storage with no copy is marked, and the mark serves as
a dirty bit. Where it has been cleared, a digest says whether anything was written.
"""

import functools
import gc
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash

from lanewise.graph import Traced, constant
from lanewise.runtime.memory import ArrayForm
from lanewise.torch.tensors import address_of, array_at, form_of

is_marked: Callable[[torch.Tensor], bool] = torch._C._is_cow_tensor

lock = threading.RLock()
markings = 0
"""While this stays the same, a marked storage has been marked all along."""


class Contents:
    """A storage as it was at some time. Graphs that take their constants from one of these share their packings."""

    def __init__(self, address: int, digest: bytes) -> None:
        self.address, self.digest = address, digest
        self._constants: dict[tuple[int, ArrayForm], Traced] = {}

    def constant(self, tensor: torch.Tensor) -> Traced:
        place = address_of(tensor), form_of(tensor)
        if place not in self._constants:
            self._constants.setdefault(place, constant(array_at(*place)))
        return self._constants[place]


_contents: weakref.WeakKeyDictionary[torch.UntypedStorage, Contents] = weakref.WeakKeyDictionary()


def contents_of(tensors: Sequence[torch.Tensor]) -> list[Contents | None]:
    """The same object as last time for each that is unchanged, and None for each that could change unnoticed."""
    holders, mappings = _Holders(tensors), functools.cache(_private_file_mappings)
    with lock:
        return [_look_at(tensor, holders, mappings) for tensor in tensors]


def _look_at(tensor: torch.Tensor, holders: _Holders, mappings: Callable[[], list[range]]) -> Contents | None:
    global markings
    storage = tensor.untyped_storage()
    known = _contents.get(storage)
    if known and is_marked(tensor):
        return known
    found = None
    if holders.are_only_tensors(storage) and _mark(tensor, mappings):
        markings += 1
        start = address_of(tensor) - int(tensor.storage_offset()) * tensor.itemsize
        memory = array_at(start, ArrayForm(np.dtype(np.uint8), (storage.nbytes(),), (1,)))
        found = Contents(start, xxhash.xxh3_128_digest(memory.data))
        if known and (known.address, known.digest) == (found.address, found.digest):
            return known
        _contents[storage] = found
    elif known:
        del _contents[storage]
    return found


class _Holders:
    """An array that shares a storage's memory holds a tensor on it. So all that hold it must be accounted for."""

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        self._given = _count_unexported(tensors)

    def are_only_tensors(self, storage: torch.UntypedStorage) -> bool:
        count = torch._C._storage_Use_Count(storage._cdata) - 1  # Python's storage is one
        # NumPy's hold does not show in the tensor, but it leaves the storage unable to grow.
        return count == self._given[storage._cdata] or (storage.resizable() and count == self._all[storage._cdata])

    @functools.cached_property
    def _all(self) -> Counter[int]:
        """With those of a state dictionary, for one."""
        return _count_unexported(each for each in gc.get_objects() if type(each) in (torch.Tensor, torch.nn.Parameter))


def _count_unexported(tensors: Iterable[Any]) -> Counter[int]:
    """By storage, with the bases of views. Autograd holds a tensor that needs a gradient, but no array can."""
    distinct = {id(each): each for each in tensors if torch._C._has_storage(each)}
    bases = [each._base for each in distinct.values() if each._base is not None]
    viewers = Counter(map(id, bases))
    distinct.update((id(base), base) for base in bases)
    return Counter(
        each.untyped_storage()._cdata
        for key, each in distinct.items()
        if each.requires_grad or each._use_count() == 1 + viewers[key]
    )


def _mark(tensor: torch.Tensor, mappings: Callable[[], list[range]]) -> bool:
    storage: Any = tensor.untyped_storage()
    if not storage.resizable() and any(address_of(tensor) in each for each in mappings()):
        storage._swap_data_ptr_(storage.clone())  # a checkpoint that was mapped rather than read, often unaligned
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:  # the memory is NumPy's, or shared with other processes
        return False
    return True


def _private_file_mappings() -> list[range]:
    lines = [line.split() for line in Path("/proc/self/maps").read_bytes().splitlines()]
    spans = [span for span, access, _, _, inode, *_ in lines if access.endswith(b"p") and int(inode)]
    return [range(*(int(end, 16) for end in span.split(b"-"))) for span in spans]
