"""Makes a plan callable in this process."""

import ctypes
import functools
import math
import os
import sys
import weakref
from array import array as packed_array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.codegen import disk_cache
from lanewise.codegen.compiler import Library, compile_object, llvm_lock
from lanewise.codegen.function import Module
from lanewise.codegen.kernel import ENTRY
from lanewise.codegen.loading import load
from lanewise.runtime import interruption
from lanewise.runtime.entry import EXPORTS, CallRecord, Signature, define_entry
from lanewise.runtime.memory import ArrayForm, address_in, aligned_zeros
from lanewise.runtime.plan import FIRST_INPUT_SLOT, Plan
from lanewise.runtime.pool import PlanRecord, define_pool, plan_words, pool_bytes
from lanewise.targets import baseline_of, host_target

NativeCall = Callable[..., Any]

_METH_FASTCALL = 0x80
_NUMPY_NEW_FROM_DESCR, _NUMPY_SET_BASE_OBJECT = 94, 282
_HOLD_GIL_BELOW_CYCLES = 5000  # handing the GIL over would take longer than the work
_BYTE = np.dtype(np.uint8)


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
    module = Module(baseline_of(host_target()), EXPORTS)
    define_pool(module)
    define_entry(module)
    return compile_object(module)


class _Runtime:
    def __init__(self) -> None:
        image = disk_cache.fetch(f"runtime {baseline_of(host_target())} {sys.version}", _build_runtime)
        self.library = Library(image, EXPORTS)
        addresses, self.pool = self.library.addresses, aligned_zeros(pool_bytes())
        pool, scratch_key = self.pool.ctypes.data, ctypes.PYFUNCTYPE(ctypes.c_int64)(addresses["create_scratch_key"])()
        if scratch_key < 0:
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
            "scratch_key": scratch_key,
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


class Keeper:
    """Holds a workspace from one call to the next, for any number of plans."""

    def __init__(self) -> None:
        self.word = word = ctypes.c_void_p()
        weakref.finalize(self, ctypes.CDLL(None).free, word).atexit = False


class Team(NamedTuple):
    """Where another library's OpenMP threads are forked and numbered."""

    fork_team: int
    team_number: int


NO_TEAM = Team(0, 0)


def team_of(library: str) -> Team:
    """Of the OpenMP runtime that a loaded library uses, if any. GNU's, LLVM's and Intel's all have these functions."""
    try:
        loaded = ctypes.CDLL(library, os.RTLD_NOLOAD)
        functions = loaded.GOMP_parallel, loaded.omp_get_thread_num
    except OSError, AttributeError:
        return NO_TEAM
    return Team(*(ctypes.cast(each, ctypes.c_void_p).value or 0 for each in functions))


def bind(
    plan: Plan,
    result: ArrayForm,
    inputs: Sequence[ArrayForm],
    constants: Sequence[np.ndarray[Any, Any]],
    *,
    takes_out: bool,
    settings: object,
    keeper: Keeper | None = None,
    times: np.ndarray[Any, Any] | None = None,
    team: Team = NO_TEAM,
) -> NativeCall:
    """`call(settings, out, *inputs)` gives the result, or None if an argument is not what the plan is for.

    `times` gets the clock's nanoseconds before each step, and after the last.
    """
    with llvm_lock:
        runtime = _runtime()
    kept: list[object] = [settings, result, inputs, constants, keeper, times]

    def address_of(words: Sequence[int]) -> int:
        kept.append(block := packed_array("q", words))
        return block.buffer_info()[0]

    sources = {id(step.source): step.source for step in plan.steps}  # hashing one takes a while
    kept.append(libraries := {key: load(source) for key, source in sources.items()})
    addresses = {slot: address_in(array) for slot, array in enumerate(constants, FIRST_INPUT_SLOT + len(inputs))}
    in_slots = [] if all(step.places for step in plan.steps) else list(addresses.values())
    words = plan_words(
        plan,
        [libraries[id(step.source)].addresses[ENTRY] for step in plan.steps],
        address_of,
        addresses,
        keeper=ctypes.addressof(keeper.word) if keeper else 0,
        times=0 if times is None else address_in(times),
        **team._asdict(),
    )
    signature_words = []
    for form in (result, *inputs):
        first_byte, end_byte = form.span if all(form.shape) else (sys.maxsize // 2, 0)  # so that nothing overlaps
        signature_words += Signature.pack(
            dtype_class=id(type(form.dtype)),
            rank=len(form.shape),
            shape=address_of(form.shape),
            strides=address_of(form.strides),
            first_byte=first_byte,
            end_byte=end_byte,
        )
    call_words = CallRecord.pack(
        settings=id(settings),
        takes_out=takes_out,
        inputs=len(inputs),
        constants=len(in_slots),
        result_bytes=math.prod(result.shape) * result.dtype.itemsize,
        result_dtype=id(result.dtype),
        releases_gil=sum(step.cycles for step in plan.steps) >= _HOLD_GIL_BELOW_CYCLES,
        signatures=address_of(signature_words),
        **runtime.shared_fields,
    )

    def new_call() -> tuple[NativeCall, Callable[[], None]]:
        """And what stops it for good."""
        record, own_plan = np.array([*call_words, *in_slots], np.int64), np.array(words, np.int64)
        record[CallRecord.offsets["plan"]] = address_in(own_plan)
        call = runtime.new_function(ctypes.addressof(runtime.method), (record, own_plan, kept), None)
        return call, functools.partial(own_plan.put, PlanRecord.offsets["is_stopped"], 1)

    def long_call(*arguments: Any) -> Any:
        call, stop = new_call()
        return interruption.run_interruptibly(functools.partial(call, *arguments), stop)

    is_long = sum(step.cycles / step.threads for step in plan.steps if step.tasks) >= interruption.LONG_CYCLES
    return long_call if is_long else new_call()[0]
