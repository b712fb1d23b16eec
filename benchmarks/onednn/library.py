"""Loads oneDNN and calls its C functions. Imports no NumPy, so that it can be loaded first."""

import ctypes
import functools
import os
from pathlib import Path

from benchmarks.errors import UnsupportedError

_DEFAULT_FOLDER = Path(__file__).parents[2] / ".peers" / "onednn"
_UNIMPLEMENTED = 3
_CPU_ISA_CODES = {"avx2": 0x7}


class NotInstalledError(Exception):
    pass


@functools.cache
def load() -> ctypes.CDLL:
    path = Path(os.environ.get("ONEDNN_DIR", _DEFAULT_FOLDER)) / "lib" / "libdnnl.so"
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise NotInstalledError(f"cannot load oneDNN ({error}); run `make peers` or set ONEDNN_DIR") from None
    library.dnnl_memory_desc_get_size.restype = ctypes.c_size_t
    library.dnnl_primitive_desc_query_md.restype = ctypes.c_void_p
    library.dnnl_status2str.restype = library.dnnl_fmt_tag2str.restype = ctypes.c_char_p
    library.dnnl_version.restype = ctypes.POINTER(ctypes.c_int * 3)
    return library


def call(function: str, *arguments: object) -> None:
    status = getattr(load(), f"dnnl_{function}")(*arguments)
    if status:
        error = UnsupportedError if status == _UNIMPLEMENTED else RuntimeError
        raise error(f"dnnl_{function} returned {load().dnnl_status2str(status).decode()}")


def create(function: str, *arguments: object) -> ctypes.c_void_p:
    """A new handle. Handles are never destroyed: they are small, since NumPy owns every buffer."""
    handle = ctypes.c_void_p()
    call(function, ctypes.byref(handle), *arguments)
    return handle


def start(threads: int, target: str | None) -> str:
    """Returns the peer's name. oneDNN accepts a cap on its instruction set only before any other call."""
    if target:
        call("set_max_cpu_isa", _CPU_ISA_CODES[target])
    load().omp_set_num_threads(threads)
    return "oneDNN " + ".".join(map(str, load().dnnl_version().contents))
