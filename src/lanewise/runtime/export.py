"""Turns a plan into an object file and a block of weights, which need neither Python nor LLVM."""

import struct
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.compiler import compile_object
from lanewise.codegen.function import Function, Module
from lanewise.codegen.kernel import Source, carve
from lanewise.codegen.memory import CACHE_LINE, Pointer
from lanewise.codegen.types import ADDRESS, I8, I32, I64
from lanewise.codegen.values import Truth, Value, minimum
from lanewise.runtime import pool
from lanewise.runtime.memory import ArrayForm
from lanewise.runtime.plan import FIRST_INPUT_SLOT, RESULT_SLOT, Plan
from lanewise.runtime.pool import PlanRecord, PoolRecord, StepRecord
from lanewise.runtime.records import Record
from lanewise.targets import AT_HWCAP, Target, baseline_of

_MAGIC = b"lanewise"


class Status(IntEnum):
    OK = 0
    UNSUPPORTED_CPU = 1
    WRONG_WEIGHTS = 2
    OUT_OF_MEMORY = 3
    BAD_ARGUMENT = 4
    BAD_INDEX = 5


class _Handle(Record, layout="weights threads workspace scratch:5 mutex:8"):
    """The pool follows."""


class Signature(NamedTuple):
    """The arrays of `run`. With `index_checks`, the plan has one more result: so many words, which must be 0."""

    inputs: int
    results: int = 1
    index_checks: int = 0


class Exported(NamedTuple):
    object_code: bytes
    weights: bytes


def export_plan(
    prefix: str, target: Target, plan: Plan, signature: Signature, constants: Mapping[int, NDArray[Any]]
) -> Exported:
    """Defines `PREFIX_create_from_memory`, `PREFIX_run` and `PREFIX_destroy`. Constants are given by slot."""
    forms = {slot: ArrayForm.of(array) for slot, array in constants.items()}
    *starts, size = carve([CACHE_LINE, *(end - first for first, end in (form.span for form in forms.values()))])
    weights = bytearray(size)
    for (slot, form), start in zip(forms.items(), starts[1:], strict=True):
        np.copyto(form.over(weights, start), constants[slot])
    weights[: len(_MAGIC)] = _MAGIC
    offsets = {slot: start - form.span[0] for (slot, form), start in zip(forms.items(), starts[1:], strict=True)}

    create, run, destroy = (f"{prefix}_{name}" for name in ("create_from_memory", "run", "destroy"))
    module = Module(baseline_of(target), [create, run, destroy])
    pool.define_pool(module)
    names = {source: f"step{index}" for index, source in enumerate(dict.fromkeys(step.source for step in plan.steps))}
    for source, name in names.items():
        source.define(module, name)
    _define_create(module.function(create, [ADDRESS, ADDRESS, I64, I32], I32), target, weights, plan.threads)
    _define_run(
        module.function(run, [ADDRESS] * (1 + signature.inputs + signature.results), I32),
        plan,
        signature,
        names,
        offsets,
    )
    _define_destroy(module.function(destroy, [ADDRESS]))
    return Exported(compile_object(module), bytes(weights))


def _fail_if(k: Function, condition: Truth, status: Status) -> None:
    with k.when(condition):
        k.leave(status)


def _require_cpu(k: Function, target: Target) -> None:
    if bits := target.capability_bits:
        _fail_if(k, (k.call("getauxval", I64, k.constant(AT_HWCAP, I64)) & bits) != bits, Status.UNSUPPORTED_CPU)
    for probe in target.probes:
        found = k.call(k.constant_bytes(probe.code, is_code=True), I64)
        _fail_if(k, ((found & probe.bits) != probe.bits) | (found < probe.least), Status.UNSUPPORTED_CPU)


def _differs(k: Function, words: Pointer, expected: NDArray[np.int64]) -> Value:
    """Compares checksums. Each word has an odd factor of its own, so no change to one word goes unnoticed."""
    checksum = k.var(0)
    for index in k.range(len(expected)):
        checksum.value += words[index] * (2 * index + 1)
    return checksum.value != int((expected * np.arange(1, 2 * len(expected), 2)).sum())


def _define_create(k: Function, target: Target, expected: bytearray, most_threads: int) -> None:
    place, weights, given_size, threads = k.parameters
    _fail_if(k, place == 0, Status.BAD_ARGUMENT)
    Pointer(place, ADDRESS)[0] = 0
    _fail_if(k, (weights == 0) | (threads < 1), Status.BAD_ARGUMENT)
    _require_cpu(k, target)
    size = len(expected)
    _fail_if(k, given_size != size, Status.WRONG_WEIGHTS)

    own_bytes = 8 * _Handle.words + pool.pool_bytes(most_threads)
    memory = pool.allocate(k, own_bytes + size)
    _fail_if(k, memory == 0, Status.OUT_OF_MEMORY)
    k.call("memset", ADDRESS, memory, k.constant(0, I32), k.constant(own_bytes, I64))
    handle = _Handle(memory)
    handle["weights"] = k.call("memcpy", ADDRESS, (Pointer(memory, I8) + own_bytes).address, weights, given_size)
    with k.when(_differs(k, Pointer(handle["weights"].to(ADDRESS), I64), np.frombuffer(expected, np.int64))):
        k.call("free", None, memory)
        k.leave(Status.WRONG_WEIGHTS)
    handle["threads"] = threads
    k.call("pthread_mutex_init", I32, handle.field("mutex").address, k.constant(0, ADDRESS))
    Pointer(place, ADDRESS)[0] = memory
    k.leave(Status.OK)


def _plan_record(k: Function, plan: Plan, names: Mapping[Source, str], handle: _Handle) -> Value:
    def constant(words: Sequence[int]) -> Value:
        return k.constant_bytes(struct.pack(f"<{len(words)}q", *words))

    words = pool.plan_words(plan, [0] * len(plan.steps), lambda _: 0)
    record = PlanRecord(k.stack(I64, len(words)))
    k.call("memcpy", ADDRESS, record.address, constant(words), k.constant(8 * len(words), I64))
    record["keeper"] = handle.field("workspace").address
    for index, step in enumerate(plan.steps):
        fields = StepRecord(record.end.address, index)
        fields["function"], fields["threads"] = k.symbol(names[step.source]), minimum(handle["threads"], step.threads)
        if step.bands:
            fields["band_threads"] = minimum(handle["threads"], step.bands.threads)
        fields["parameters"] = constant(step.parameters)
        fields["places"] = constant([word for place in step.places for word in place])
    return record.address


def _define_run(
    k: Function, plan: Plan, signature: Signature, names: Mapping[Source, str], offsets: Mapping[int, int]
) -> None:
    for parameter in k.parameters:
        _fail_if(k, parameter == 0, Status.BAD_ARGUMENT)
    handle, inputs = _Handle(k.parameters[0]), k.parameters[1 : 1 + signature.inputs]
    strays = Pointer(k.stack(I64, signature.index_checks), I64)
    result, *further = *k.parameters[1 + signature.inputs :], *[strays.address] * bool(signature.index_checks)
    slots = Pointer(k.stack(ADDRESS, max([FIRST_INPUT_SLOT + len(inputs) + len(further), *offsets]) + 1), ADDRESS)
    for slot, array in ((RESULT_SLOT, result), *enumerate([*inputs, *further], FIRST_INPUT_SLOT)):
        slots[slot] = array
    for slot, offset in offsets.items():
        slots[slot] = (handle["weights"] + offset).to(ADDRESS)
    record, scratch = _plan_record(k, plan, names, handle), handle.field("scratch").address
    k.call("pthread_mutex_lock", I32, handle.field("mutex").address)
    failed = k.call("run_plan", I64, handle.end.address, record, slots.address, scratch)
    k.call("pthread_mutex_unlock", I32, handle.field("mutex").address)
    _fail_if(k, failed != 0, Status.OUT_OF_MEMORY)
    for index in k.range(signature.index_checks):
        _fail_if(k, strays[index] != 0, Status.BAD_INDEX)
    k.leave(Status.OK)


def _define_destroy(k: Function) -> None:
    handle = _Handle(k.parameters[0])
    with k.when(handle.address != 0):
        pool.dismiss_workers(k, PoolRecord(handle.end.address))
        k.call("pthread_mutex_destroy", I32, handle.field("mutex").address)
        for block in ("scratch", "workspace"):
            k.call("free", None, handle[block].to(ADDRESS))
        k.call("free", None, handle.address)
