"""Makes a plan callable in this process."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.codegen import disk_cache
from lanewise.codegen.compiler import Library, compile_object, llvm_lock
from lanewise.codegen.function import Module
from lanewise.codegen.kernel import ENTRY
from lanewise.codegen.loading import load
from lanewise.runtime.entry import CallRecord, Signature, define_entry
from lanewise.runtime.memory import aligned_zeros
from lanewise.runtime.plan import Plan
from lanewise.runtime.pool import POOL_BYTES, PlanRecord, StepRecord, define_pool
from lanewise.targets import runnable_targets

NativeCall = Callable[..., Any]

_METH_FASTCALL = 0x80
_NUMPY_NEW_FROM_DESCR, _NUMPY_SET_BASE_OBJECT = 94, 282
_HOLD_GIL_BELOW_CYCLES = 5000  # handing the GIL over would take longer than the work
_BYTE = np.dtype(np.uint8)


class ArrayForm(NamedTuple):
    """All that a plan assumes of an array. Strides count bytes."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _python_api(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _build_runtime() -> bytes:
    module = Module(runnable_targets()[0])
    define_pool(module)
    define_entry(module)
    return compile_object(module)


class _Runtime:
    def __init__(self) -> None:
        image = disk_cache.fetch(f"runtime {runnable_targets()[0]} {sys.version}", _build_runtime)
        self.library = Library(image, ["call", "create_pool", "forget_workers"])
        addresses = self.library.addresses
        self.pool = aligned_zeros(POOL_BYTES)
        pool = self.pool.ctypes.data
        if ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(addresses["create_pool"])(pool):
            raise MemoryError("the process has no thread-local key left")
        forget_workers = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(addresses["forget_workers"])
        os.register_at_fork(after_in_child=functools.partial(forget_workers, pool))

        self.method = _MethodDef(b"call", addresses["call"], _METH_FASTCALL, None)
        self.new_function = _python_api(
            "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )
        open_capsule = _python_api(
            "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
        )
        numpy_api = open_capsule(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
        self.shared_fields = {
            "pool": pool,
            "none": id(None),
            "array_type": id(np.ndarray),
            "byte_dtype": id(_BYTE),
            "new_array": numpy_api[_NUMPY_NEW_FROM_DESCR],
            "set_base": numpy_api[_NUMPY_SET_BASE_OBJECT],
        }
        # Workers still use the code and the pool while the interpreter tears its modules down.
        _python_api("Py_IncRef", None, ctypes.py_object)(self)


@functools.cache
def _runtime() -> _Runtime:
    return _Runtime()


def bind(
    plan: Plan,
    result: ArrayForm,
    inputs: Sequence[ArrayForm],
    constants: Sequence[np.ndarray[Any, Any]],
    *,
    takes_out: bool,
    settings: object,
) -> NativeCall:
    """`call(settings, out, *inputs)` gives the result, or None if an argument is not what the plan is for."""
    with llvm_lock:
        runtime = _runtime()
    kept: list[object] = [settings, result, inputs, constants]

    def address_of(words: Sequence[int]) -> int:
        kept.append(block := (ctypes.c_int64 * len(words))(*words))
        return ctypes.addressof(block)

    plan_words = PlanRecord.pack(
        steps=len(plan.steps), scratch_bytes=plan.scratch_bytes, workspace_bytes=plan.workspace_bytes
    )
    for step in plan.steps:
        kept.append(library := load(step.source))
        plan_words += StepRecord.pack(
            function=library.addresses[ENTRY],
            parameters=address_of(step.parameters),
            tasks=step.tasks,
            threads=step.threads,
        )
    signature_words = []
    for dtype, shape, strides in (result, *inputs):
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        signature_words += Signature.pack(
            dtype_class=id(type(dtype)),
            rank=len(shape),
            shape=address_of(shape),
            strides=address_of(strides),
            first_byte=sum(min(reach, 0) for reach in reaches) if all(shape) else sys.maxsize // 2,
            end_byte=sum(max(reach, 0) for reach in reaches) + dtype.itemsize if all(shape) else 0,
        )
    call_words = CallRecord.pack(
        settings=id(settings),
        takes_out=takes_out,
        inputs=len(inputs),
        constants=len(constants),
        result_bytes=math.prod(result.shape) * result.dtype.itemsize,
        result_dtype=id(result.dtype),
        releases_gil=sum(step.cycles for step in plan.steps) >= _HOLD_GIL_BELOW_CYCLES,
        plan=address_of(plan_words),
        signatures=address_of(signature_words),
        **runtime.shared_fields,
    )
    record = np.array([*call_words, *(constant.ctypes.data for constant in constants)], np.int64)
    call: NativeCall = runtime.new_function(ctypes.addressof(runtime.method), (record, kept), None)
    return call
