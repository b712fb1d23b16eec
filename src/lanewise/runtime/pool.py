"""Generates the thread pool. It needs only libc and POSIX threads.

The caller deals a step's tasks out in one run for each thread, opens the gate and starts on its own run.
A thread that finishes takes tasks from the others' runs. When none is left the caller shuts the gate and
waits only for the workers that are inside, so one that is asleep or descheduled holds nobody up.
"""

from __future__ import annotations

from collections.abc import Callable

from lanewise.codegen.function import Function, Module
from lanewise.codegen.kernel import NO_KEY
from lanewise.codegen.memory import CACHE_LINE, Pointer
from lanewise.codegen.types import ADDRESS, I8, I32, I64
from lanewise.codegen.values import Index, Value, minimum
from lanewise.runtime.plan import WORKSPACE_SLOT
from lanewise.runtime.records import Record

MAX_THREADS = 1024
SPIN_NANOSECONDS = 500_000
_SPINS_PER_YIELD = 512
_CLOCK_MONOTONIC = 1

# The gate is one word: the number of workers inside, a bit that says it is open, and the step's serial number.
_OPEN = 1 << 20
_INSIDE = _OPEN - 1
_SERIAL = 1 << 21


class PlanRecord(Record, layout="steps scratch_bytes workspace_bytes"):
    """A StepRecord follows for each step."""


class StepRecord(Record, layout="function parameters tasks threads"):
    pass


class PoolRecord(
    Record,
    layout="gate function parameters arguments threads scratch_bytes float_mode:10 busy workers key:14",
):
    """A Seat follows for each thread. The first is the caller's."""


class Seat(Record, layout="next stop:15 asleep pool number:14 mutex:8 condition:8"):
    """Words that different threads write lie in different cache lines."""


POOL_BYTES = 8 * (PoolRecord.words + MAX_THREADS * Seat.words)


def define_pool(module: Module) -> None:
    """Defines `create_pool(pool)`, `forget_workers(pool)` and `run_plan(pool, plan, arguments)`.

    The pool's memory starts as zeros. `create_pool` and `run_plan` give 0, or else 1 for lack of memory.
    """
    _define_create(module.function("create_pool", [ADDRESS], I64))
    _define_forget(module.function("forget_workers", [ADDRESS]))
    _define_scratch(module.function("thread_scratch", [ADDRESS, I64], ADDRESS))
    _define_work(module.function("work", [ADDRESS, I64, ADDRESS]))
    _define_worker(module.function("worker", [ADDRESS], ADDRESS))
    _define_share(module.function("share_step", [ADDRESS, ADDRESS, ADDRESS, ADDRESS, I64]))
    _define_run(module.function("run_plan", [ADDRESS, ADDRESS, ADDRESS], I64))


def _seat(pool: PoolRecord, number: Index) -> Seat:
    return Seat(pool.end.address, number)


def _define_create(k: Function) -> None:
    pool = PoolRecord(k.parameters[0])
    k.module.declarations["free"] = "declare void @free(ptr)"
    failure = k.call("pthread_key_create", I32, pool.field("key").address, Value(k, ADDRESS, "@free"))
    k.leave((failure != 0).to(I64))


def _define_forget(k: Function) -> None:
    """After a fork, the child has no workers and no call under way."""
    pool = PoolRecord(k.parameters[0])
    pool["gate"] = pool["busy"] = pool["workers"] = 0


def _allocate(k: Function, size: Value) -> Value:
    rounded = (size + (CACHE_LINE - 1)) & -CACHE_LINE
    block: Value = k.call("aligned_alloc", ADDRESS, k.constant(CACHE_LINE, I64), rounded)
    return block


def _define_scratch(k: Function) -> None:
    """This thread's scratch memory, grown to a size, or null. Its first cache line holds its capacity."""
    pool, size = PoolRecord(k.parameters[0]), k.parameters[1]
    key = pool.field("key").of(I32)[0]
    old = k.call("pthread_getspecific", ADDRESS, key)
    with k.when(old != 0), k.when(Pointer(old, I64)[0] >= size):
        k.leave((Pointer(old, I8) + CACHE_LINE).address)
    new = _allocate(k, size + CACHE_LINE)
    with k.when(new == 0):
        k.leave(0)
    Pointer(new, I64)[0] = size
    with k.when(k.call("pthread_setspecific", I32, key, new) != 0):
        k.call("free", None, new)
        k.leave(0)
    k.call("free", None, old)
    k.leave((Pointer(new, I8) + CACHE_LINE).address)


def _run_task(k: Function, step: Record, arguments: Value, task: Index, scratch: Value) -> None:
    function, parameters = step["function"].to(ADDRESS), step["parameters"].to(ADDRESS)
    k.call(function, None, arguments, parameters, k.coerce(task, I64), scratch)


def _define_work(k: Function) -> None:
    pool, number, scratch = PoolRecord(k.parameters[0]), k.parameters[1], k.parameters[2]
    threads, arguments = pool["threads"], pool["arguments"].to(ADDRESS)
    Pointer(scratch, I64)[0] = NO_KEY
    for distance in k.range(threads):
        seat = _seat(pool, (number + distance) % threads)
        for _ in k.repeat(lambda seat=seat: seat.field("next").atomic_load() < seat["stop"]):  # type: ignore[misc]
            task = seat.field("next").atomic("add", 1)
            with k.when(task < seat["stop"]):
                _run_task(k, pool, arguments, task, scratch)


def _spin(k: Function, waiting: Callable[[], Value]) -> None:
    """Waits for a few microseconds at most, and then offers the core to any thread that needs it."""
    spins = k.var(0)
    for _ in k.repeat(lambda: waiting() & (spins.value < _SPINS_PER_YIELD)):
        spins.value += 1
        if k.target.spin_hint:
            name, arguments = k.target.spin_hint
            k.call(name, None, *(k.constant(argument, I32) for argument in arguments))
    with k.when(spins.value == _SPINS_PER_YIELD):
        k.call("sched_yield", I32)


def _now(k: Function) -> Value:
    time = Pointer(k.stack(I64, 2), I64)
    k.call("clock_gettime", I32, k.constant(_CLOCK_MONOTONIC, I32), time.address)
    return time[0] * 1_000_000_000 + time[1]


def _define_worker(k: Function) -> None:
    seat = Seat(k.parameters[0])
    pool, number = PoolRecord(seat["pool"]), seat["number"]
    gate, seen, deadline = pool.field("gate"), k.var(-1), k.var(_now(k) + SPIN_NANOSECONDS)
    mutex, condition = seat.field("mutex").address, seat.field("condition").address

    def idle() -> Value:
        return gate.atomic_load() // _SERIAL == seen.value

    for _ in k.repeat(lambda: True):
        _spin(k, idle)
        with k.when(~idle()):
            state = gate.atomic("add", 1)
            seen.value = state // _SERIAL
            wanted = k.var(k.constant(0, I64) != 0)
            with k.when((state & _OPEN) != 0), k.when(number < pool["threads"]):
                scratch = k.call("thread_scratch", ADDRESS, pool.address, pool["scratch_bytes"])
                with k.when(scratch != 0):
                    if k.target.float_mode:
                        k.call(k.target.float_mode[1], None, pool.field("float_mode").address)
                    k.call("work", None, pool.address, number, scratch)
                wanted.value = 1
            gate.atomic("add", -1)
            with k.when(wanted.value):
                deadline.value = _now(k) + SPIN_NANOSECONDS
        with k.when(_now(k) > deadline.value):
            k.call("pthread_mutex_lock", I32, mutex)
            seat.field("asleep").atomic("xchg", 1)
            for _ in k.repeat(lambda: (seat.field("asleep").atomic_load() != 0) & idle()):
                k.call("pthread_cond_wait", I32, condition, mutex)
            with k.when(seat.field("asleep").atomic("xchg", 0) == 0):
                deadline.value = _now(k) + SPIN_NANOSECONDS
            k.call("pthread_mutex_unlock", I32, mutex)


def _hire(k: Function, pool: PoolRecord, wanted: Value) -> None:
    """Starts workers until there are enough, or the system refuses one."""
    refused, thread, null = k.var(0), Pointer(k.stack(I64), I64), k.constant(0, ADDRESS)
    for _ in k.repeat(lambda: (pool["workers"] < wanted) & (refused.value == 0)):
        number = pool["workers"] + 1
        seat = _seat(pool, number)
        seat["pool"], seat["number"], seat["asleep"] = pool.address, number, 0
        k.call("pthread_mutex_init", I32, seat.field("mutex").address, null)
        k.call("pthread_cond_init", I32, seat.field("condition").address, null)
        start = Value(k, ADDRESS, "@worker")
        refused.value = k.call("pthread_create", I32, thread.address, null, start, seat.address).to(I64)
        with k.when(refused.value == 0):
            k.call("pthread_detach", I32, thread[0])
            pool["workers"] = number


def _define_share(k: Function) -> None:
    pool, step = PoolRecord(k.parameters[0]), StepRecord(k.parameters[1])
    arguments, scratch, scratch_bytes = k.parameters[2:]
    _hire(k, pool, step["threads"] - 1)
    threads, tasks, gate = minimum(step["threads"], pool["workers"] + 1), step["tasks"], pool.field("gate")
    for number in k.range(threads):
        seat = _seat(pool, number)
        seat["next"], seat["stop"] = tasks * number // threads, tasks * (number + 1) // threads
    pool["function"], pool["parameters"] = step["function"], step["parameters"]
    pool["arguments"], pool["threads"], pool["scratch_bytes"] = arguments, threads, scratch_bytes
    if k.target.float_mode:  # workers round as the caller does, or the bits would depend on who ran a task
        k.call(k.target.float_mode[0], None, pool.field("float_mode").address)
    gate.atomic("add", _SERIAL + _OPEN)
    for number in k.range(1, threads):
        seat = _seat(pool, number)
        with k.when(seat.field("asleep").atomic_load() != 0):
            k.call("pthread_mutex_lock", I32, seat.field("mutex").address)
            seat.field("asleep").atomic("xchg", 0)
            k.call("pthread_mutex_unlock", I32, seat.field("mutex").address)
            k.call("pthread_cond_signal", I32, seat.field("condition").address)
    k.call("work", None, pool.address, k.constant(0, I64), scratch)
    gate.atomic("add", -_OPEN)

    def occupied() -> Value:
        return (gate.atomic_load() & _INSIDE) != 0

    for _ in k.repeat(occupied):
        _spin(k, occupied)


def _define_run(k: Function) -> None:
    pool, plan, arguments = PoolRecord(k.parameters[0]), PlanRecord(k.parameters[1]), k.parameters[2]
    scratch = k.call("thread_scratch", ADDRESS, pool.address, plan["scratch_bytes"])
    with k.when(scratch == 0):
        k.leave(1)
    workspace = Pointer(arguments, ADDRESS) + WORKSPACE_SLOT
    with k.when(plan["workspace_bytes"] > 0):
        workspace[0] = _allocate(k, plan["workspace_bytes"])
        with k.when(workspace[0] == 0):
            k.leave(1)
    for index in k.range(plan["steps"]):
        step, alone = StepRecord(plan.end.address, index), k.var(1)
        with k.when(step["threads"] > 1):  # a caller that finds the pool taken works by itself
            alone.value = pool.field("busy").atomic("xchg", 1)
        for is_alone in k.cases(alone.value != 0):
            if is_alone:
                Pointer(scratch, I64)[0] = NO_KEY
                for task in k.range(step["tasks"]):
                    _run_task(k, step, arguments, task, scratch)
            else:
                k.call("share_step", None, pool.address, step.address, arguments, scratch, plan["scratch_bytes"])
                pool.field("busy").atomic("xchg", 0)
    with k.when(plan["workspace_bytes"] > 0):
        k.call("free", None, workspace[0])
    k.leave(0)
