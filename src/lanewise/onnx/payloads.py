"""Keeps the bytes of a model's tensors.

Kernels read packed copies, so a weight is needed again only if a new shape packs it in another way. Those of a large
model wait in a nameless temporary file, which costs no memory and, unlike the model's own, cannot change.
"""

import os
import tempfile
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from lanewise.api.arrays import Array
from lanewise.onnx.errors import InvalidModelError

BYTES_IN_MEMORY = 8 << 20
_LEAST_SHELVED = 64 << 10
_CHUNK = 256 << 10


class Payloads:
    def __init__(self) -> None:
        self._held: dict[Hashable, Array] = {}
        self._shelved: dict[Hashable, range] = {}
        self._total, self._end, self._descriptor = 0, 0, -1

    def __reduce__(self) -> tuple[Any, ...]:
        return Payloads, (), None, None, ((key, self[key]) for key in (*self._held, *self._shelved))

    def __contains__(self, key: Hashable) -> bool:
        return key in self._held or key in self._shelved

    def __getitem__(self, key: Hashable) -> Array:
        if key in self._held:
            return self._held[key]
        span = self._shelved[key]
        array, done = np.empty(len(span), np.uint8), 0
        while done < len(span):  # one read gives at most 2 GB
            done += os.preadv(self._descriptor, [array[done:].data], span.start + done)
        return array

    def __setitem__(self, key: Hashable, array: Array) -> None:
        if not self._shelve(key, array.size, [array.data]):
            self._held[key] = array

    def size(self, key: Hashable) -> int:
        return len(self._held[key] if key in self._held else self._shelved[key])

    def is_shelved(self, key: Hashable) -> bool:
        return key in self._shelved

    def read(self, key: Hashable, stream: Any, start: int, size: int) -> None:
        chunks = (_read(stream, start + done, min(_CHUNK, size - done)).data for done in range(0, size, _CHUNK))
        if not self._shelve(key, size, chunks):
            self._held[key] = _read(stream, start, size)

    def _shelve(self, key: Hashable, size: int, chunks: Any) -> bool:
        self._total += size
        if self._total <= BYTES_IN_MEMORY or size < _LEAST_SHELVED:
            return False
        end = self._end
        try:
            if self._descriptor < 0:
                with tempfile.TemporaryFile() as file:
                    self._descriptor = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._descriptor)
            for chunk in chunks:
                while chunk:
                    written = os.pwrite(self._descriptor, chunk, end)
                    chunk, end = chunk[written:], end + written
        except OSError:  # the disk is full, or there is none
            return False
        self._shelved[key], self._end = range(self._end, end), end
        return True


def _read(stream: Any, start: int, size: int) -> Array:
    stream.seek(start)
    array = np.empty(size, np.uint8)
    if stream.readinto(array) != size:
        raise InvalidModelError("a file of the model was truncated while it was read")
    return array
