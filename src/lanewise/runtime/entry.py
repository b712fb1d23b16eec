"""Generates the function through which Python runs every plan: `call(settings, out, *inputs)`.

It checks the arrays against those that the plan was made for, and gives None if any differs or `out` may
overlap an input. So a caller can simply try its last plan, and native code never sees a wrong array.
"""

import sys

from lanewise.codegen.function import Function, Module
from lanewise.codegen.memory import CACHE_LINE, Pointer
from lanewise.codegen.types import ADDRESS, I8, I32, I64
from lanewise.codegen.values import Index, Value, select
from lanewise.runtime.plan import FIRST_INPUT_SLOT, MAX_SLOTS, RESULT_SLOT
from lanewise.runtime.pool import PoolRecord, forget_workers
from lanewise.runtime.records import Record

_OBJECT_HEADER = object.__basicsize__ // 8
_ALIGNED, _WRITEABLE = 0x100, 0x400
_BYTE_ORDER_OFFSET = 8 * _OBJECT_HEADER + 10
_SWAPPED = ord(">" if sys.byteorder == "little" else "<")
_ALIGN_FROM_BYTES = 4096


class CallRecord(
    Record,
    layout="settings takes_out inputs constants result_bytes result_dtype releases_gil pool scratch_key plan "
    "signatures none array_type byte_dtype new_array set_base",
):
    """The addresses of the constants follow."""


class Signature(Record, layout="dtype_class rank shape strides first_byte end_byte"):
    """What one array must look like. The result's comes first."""


class _Object(Record, layout=f"header:{_OBJECT_HEADER - 1} type"):
    pass


class _Array(Record, layout=f"header:{_OBJECT_HEADER} data rank shape strides base dtype flags"):
    """NumPy's PyArrayObject, whose layout is part of its stable ABI."""


EXPORTS = ("call", "create_scratch_key", "forget_workers")


def define_entry(module: Module) -> None:
    """`call` is bound to a tuple whose first item is the array that holds its CallRecord."""
    k = module.function("create_scratch_key", [], I64)
    key = Pointer(k.stack(I32), I32)
    module.declarations["free"] = "declare void @free(ptr)"
    k.leave(select(k.call("pthread_key_create", I32, key.address, k.symbol("free")) == 0, key[0].to(I64), -1))
    forget_workers(PoolRecord(module.function("forget_workers", [ADDRESS]).parameters[0]))
    _define_matches(module.function("matches", [ADDRESS, ADDRESS, ADDRESS, I32], I64))
    _define_allocate(module.function("allocate", [ADDRESS], ADDRESS))
    _define_call(module.function("call", [ADDRESS, ADDRESS, I64], ADDRESS))


def _words(address: Value) -> Pointer:
    return Pointer(address.to(ADDRESS), I64)


def _define_matches(k: Function) -> None:
    call, wanted, array = CallRecord(k.parameters[0]), Signature(k.parameters[1]), _Array(k.parameters[2])
    flags = k.parameters[3]
    with k.when(_Object(array.address)["type"] != call["array_type"]):
        k.leave(0)
    rank, dtype = array.field("rank").of(I32)[0].to(I64), array["dtype"].to(ADDRESS)
    with k.when(
        (rank != wanted["rank"])
        | (_Object(dtype)["type"] != wanted["dtype_class"])
        | (Pointer(dtype, I8)[_BYTE_ORDER_OFFSET] == _SWAPPED)
        | ((array.field("flags").of(I32)[0] & flags) != flags)
    ):
        k.leave(0)
    for axis in k.range(rank):
        for name in ("shape", "strides"):
            with k.when(_words(array[name])[axis] != _words(wanted[name])[axis]):
                k.leave(0)
    k.leave(1)


def _define_allocate(k: Function) -> None:
    """A new result, or null with an exception set. A large one starts a cache line, inside a byte array."""
    call = CallRecord(k.parameters[0])
    result = Signature(call["signatures"])

    def new_array(dtype: Value, rank: Index, shape: Value, strides: Index, data: Index, flags: int) -> Value:
        k.call("Py_IncRef", None, dtype.to(ADDRESS))
        pointers = [k.coerce(word, I64).to(ADDRESS) for word in (call["array_type"], dtype, shape, strides, data, 0)]
        rank32, flags32 = k.coerce(rank, I64).to(I32), k.constant(flags, I32)
        created: Value = k.call(
            call["new_array"].to(ADDRESS),
            ADDRESS,
            *pointers[:2],
            rank32,
            *pointers[2:5],
            flags32,
            pointers[5],
        )
        return created

    def new_result(data: Index, flags: int) -> Value:
        return new_array(call["result_dtype"], result["rank"], result["shape"], result["strides"], data, flags)

    with k.when(call["result_bytes"] < _ALIGN_FROM_BYTES):
        k.leave(new_result(0, 0))
    length = Pointer(k.stack(I64), I64)
    length[0] = call["result_bytes"] + CACHE_LINE
    owner = new_array(call["byte_dtype"], 1, length.address.to(I64), 0, 0, 0)
    with k.when(owner == 0):
        k.leave(0)
    view = new_result((_Array(owner)["data"] + (CACHE_LINE - 1)) & -CACHE_LINE, _WRITEABLE)
    with k.when(view == 0):
        k.call("Py_DecRef", None, owner)
        k.leave(0)
    k.call(call["set_base"].to(ADDRESS), I32, view, owner)
    k.leave(view)


def _define_call(k: Function) -> None:
    bound, objects, count = k.parameters[0], Pointer(k.parameters[1], ADDRESS), k.parameters[2]
    call = CallRecord(_Array(k.call("PyTuple_GetItem", ADDRESS, bound, k.constant(0, I64)))["data"])
    none, slots = call["none"].to(ADDRESS), Pointer(k.stack(I64, MAX_SLOTS), I64)

    def decline_if(condition: Value) -> None:
        with k.when(condition):
            k.call("Py_IncRef", None, none)
            k.leave(none)

    def accept(index: Index, flags: int) -> tuple[Value, Value, Value]:
        """An array's data, and the range of addresses that it spans."""
        wanted, array = Signature(call["signatures"], index), objects[1 + index]
        decline_if(k.call("matches", I64, call.address, wanted.address, array, k.constant(flags, I32)) == 0)
        data = _Array(array)["data"]
        return data, data + wanted["first_byte"], data + wanted["end_byte"]

    decline_if(count != call["inputs"] + 2)
    has_out = objects[1] != none
    decline_if((objects[0].to(I64) != call["settings"]) | (has_out.to(I64) != call["takes_out"]))
    out_first, out_end = k.var(0), k.var(0)
    with k.when(has_out):
        _, out_first.value, out_end.value = accept(0, _ALIGNED | _WRITEABLE)
    for index in k.range(call["inputs"]):
        slots[FIRST_INPUT_SLOT + index], first, end = accept(1 + index, _ALIGNED)
        decline_if((first < out_end.value) & (out_first.value < end))
    for index in k.range(call["constants"]):
        slots[FIRST_INPUT_SLOT + call["inputs"] + index] = call.end[index]

    result = k.var(objects[1])
    for is_given in k.cases(has_out):
        if is_given:
            k.call("Py_IncRef", None, result.value)
        else:
            result.value = k.call("allocate", ADDRESS, call.address)
            with k.when(result.value == 0):
                k.leave(0)
    slots[RESULT_SLOT] = _Array(result.value)["data"]

    thread_state = k.var(k.constant(0, ADDRESS))
    with k.when(call["releases_gil"] != 0):
        thread_state.value = k.call("PyEval_SaveThread", ADDRESS)
    key, scratch = call["scratch_key"].to(I32), Pointer(k.stack(ADDRESS), ADDRESS)
    scratch[0] = held = k.call("pthread_getspecific", ADDRESS, key)
    failed = k.call("run_plan", I64, call["pool"].to(ADDRESS), call["plan"].to(ADDRESS), slots.address, scratch.address)
    with k.when(scratch[0] != held), k.when(k.call("pthread_setspecific", I32, key, scratch[0]) != 0):
        k.call("free", None, scratch[0])
    with k.when(thread_state.value != 0):
        k.call("PyEval_RestoreThread", None, thread_state.value)
    with k.when(failed != 0):
        k.call("Py_DecRef", None, result.value)
        k.leave(k.call("PyErr_NoMemory", ADDRESS))
    k.leave(result.value)
