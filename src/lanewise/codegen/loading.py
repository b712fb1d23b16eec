"""Finds a kernel's machine code in memory, on disk, or by compiling it."""

import functools

from lanewise.codegen import disk_cache
from lanewise.codegen.compiler import Library, compile_object, llvm_lock
from lanewise.codegen.kernel import ENTRY, Source

KERNELS_IN_MEMORY = 512


def object_code(source: Source) -> bytes:
    return disk_cache.fetch(str(source), lambda: compile_object(source.trace()))


@functools.lru_cache(maxsize=KERNELS_IN_MEMORY)
def _load(source: Source) -> Library:
    return Library(object_code(source), [ENTRY])


def load(source: Source) -> Library:
    with llvm_lock:  # threads that want the same kernel compile it once
        return _load(source)
