"""Generates the thread pool. It needs only libc and POSIX threads.

The caller deals a step's tasks out in one run for each thread, opens the gate and starts on its own run.
A thread that finishes takes tasks from the others' runs. When none is left the caller shuts the gate and
waits only for the workers that are inside, so one that is asleep or descheduled holds nobody up.

A step with several rounds keeps the gate open throughout. In each round a thread claims its own run, so that the
same data stays in its cache, and then waits for the other runs. It takes over any that nobody has claimed.

A plan may borrow an OpenMP team in place of the workers. Beside a library whose idle threads spin, ours would have to
compete with those for the cores.
"""

from collections.abc import Callable, Mapping, Sequence

from lanewise.codegen.function import Function, Module, Variable
from lanewise.codegen.kernel import NO_KEY
from lanewise.codegen.memory import CACHE_LINE, Pointer
from lanewise.codegen.types import ADDRESS, I32, I64, Type
from lanewise.codegen.values import Index, Value, minimum, select
from lanewise.runtime.cores import MAX_THREADS
from lanewise.runtime.plan import MAX_SLOTS, SCRATCH_SLOT, WORKSPACE_SLOT, Plan
from lanewise.runtime.records import Record

SPIN_NANOSECONDS = 500_000
_SPINS_PER_YIELD = 512
_SPINS_BEFORE_TAKING_OVER = 64  # even a look at another thread's claim costs that thread a cache miss
_CLOCK_MONOTONIC = 1
_NO_SLOT = -1

# The gate is one word: the number of workers inside, a bit that says it is open, and the step's serial number.
_OPEN = 1 << 20
_INSIDE = _OPEN - 1
_SERIAL = 1 << 21


class PlanRecord(Record, layout="steps scratch_bytes workspace_bytes keeper times is_stopped fork_team team_number"):
    """A StepRecord follows for each step.

    `keeper` is null, or points to a word that holds the workspace between calls. `times` is null, or points to where
    the clock is noted before each step and after the last. Once `is_stopped` is set, no further task begins.
    `fork_team` and `team_number` are null, or `GOMP_parallel` and `omp_get_thread_num`.
    """


class StepRecord(
    Record, layout="function parameters tasks threads rounds places place_count bands band_steps band_threads"
):
    """The last three are those of `Bands`, or 0."""


class _PlaceRecord(Record, layout="slot offset"):
    """With no slot, the offset is an address."""


class PoolRecord(
    Record,
    layout="gate function parameters tasks rounds arguments threads scratch_bytes float_mode plan is_closing:6 "
    "busy workers:15",
):
    """A Seat follows for each thread. The first is the caller's."""


class Seat(Record, layout="next stop claimed:14 finished:16 asleep pool number thread scratch:12 mutex:8 condition:8"):
    """Words that different threads write lie in different cache lines. `claimed` and `finished` count rounds."""


def pool_bytes(threads: int = MAX_THREADS) -> int:
    return 8 * (PoolRecord.words + threads * Seat.words)


def define_pool(module: Module) -> None:
    """Defines `run_plan(pool, plan, arguments, scratch)`, which gives 0, or 1 for lack of memory.

    The pool's memory starts as zeros. `scratch` points to the caller's own scratch block: null at first,
    replaced when it is too small, and the caller's to free.
    """
    _define_scratch(module.function("grow_scratch", [ADDRESS, I64], ADDRESS))
    _define_rounds(module.function("work_in_rounds", [ADDRESS, I64, ADDRESS]))
    _define_work(module.function("work", [ADDRESS, I64, ADDRESS]))
    _define_worker(module.function("worker", [ADDRESS], ADDRESS))
    _define_guest(module.function("work_as_guest", [ADDRESS]))
    _define_share(module.function("share_step", [ADDRESS] * 5))
    _define_locate(module.function("locate", [ADDRESS] * 4, ADDRESS))
    _define_band(module.function("run_band", [ADDRESS, ADDRESS, I64, ADDRESS]))
    _define_run(module.function("run_plan", [ADDRESS, ADDRESS, ADDRESS, ADDRESS], I64))


def forget_workers(pool: PoolRecord) -> None:
    """After a fork, the child has no workers and no call under way."""
    pool["gate"] = pool["busy"] = pool["workers"] = 0


def dismiss_workers(k: Function, pool: PoolRecord) -> None:
    """Ends the workers and frees what they hold. No call may be under way."""
    pool.field("is_closing").atomic("xchg", 1)
    pool.field("gate").atomic("add", _SERIAL)
    for number in k.range(1, pool["workers"] + 1):
        seat = _seat(pool, number)
        _wake(k, seat)
        k.call("pthread_join", I32, seat["thread"], k.constant(0, ADDRESS))
        k.call("pthread_cond_destroy", I32, seat.field("condition").address)
        k.call("pthread_mutex_destroy", I32, seat.field("mutex").address)
        k.call("free", None, seat["scratch"].to(ADDRESS))


def allocate(k: Function, size: Index) -> Value:
    rounded = k.coerce((size + (CACHE_LINE - 1)) & -CACHE_LINE, I64)
    block: Value = k.call("aligned_alloc", ADDRESS, k.constant(CACHE_LINE, I64), rounded)
    return block


def plan_words(
    plan: Plan,
    functions: Sequence[int],
    store: Callable[[Sequence[int]], int],
    addresses: Mapping[int, int] | None = None,
    **fields: int,
) -> list[int]:
    """A PlanRecord and its steps. `store` puts words in memory, and gives their address.

    `addresses` are those of the slots that steps reach only through their places, and that never move.
    """
    words = PlanRecord.pack(
        steps=len(plan.steps), scratch_bytes=plan.scratch_bytes, workspace_bytes=plan.workspace_bytes, **fields
    )
    for step, function in zip(plan.steps, functions, strict=True):
        places: list[int] = []
        for slot, offset in step.places:
            places += (_NO_SLOT, addresses[slot] + offset) if addresses and slot in addresses else (slot, offset)
        words += StepRecord.pack(
            function=function,
            parameters=store(step.parameters),
            tasks=step.tasks,
            threads=step.threads,
            rounds=step.rounds,
            places=store(places) if places else 0,
            place_count=len(step.places),
            **dict(zip(("bands", "band_steps", "band_threads"), step.bands or (), strict=False)),
        )
    return words


def _seat(pool: PoolRecord, number: Index) -> Seat:
    return Seat(pool.end.address, number)


def _define_scratch(k: Function) -> None:
    """Gives at least so many bytes, from the start of a cache line, or null. A block's first word is its capacity."""
    cell, size = Pointer(k.parameters[0], ADDRESS), k.parameters[1]

    def leave_with(block: Value) -> None:
        k.leave(((block.to(I64) + 8 + (CACHE_LINE - 1)) & -CACHE_LINE).to(ADDRESS))

    with k.when(cell[0] != 0), k.when(Pointer(cell[0], I64)[0] >= size):
        leave_with(cell[0])
    block = k.call("malloc", ADDRESS, size + CACHE_LINE)  # aligned_alloc would fragment glibc's heap
    with k.when(block == 0):
        k.leave(0)
    k.call("free", None, cell[0])
    cell[0], Pointer(block, I64)[0] = block, size
    leave_with(block)


def _save_float_mode(k: Function, place: Pointer) -> None:
    mode = k.target.family.float_mode
    if mode.bits:
        place[0] = k.call(mode.read, Type("int", mode.bits)).to(I64)
    else:
        k.call(mode.read, None, place.address)


def _adopt_float_mode(k: Function, place: Pointer) -> None:
    mode = k.target.family.float_mode
    k.call(mode.write, None, place[0].to(Type("int", mode.bits)) if mode.bits else place.address)


def _wake(k: Function, seat: Seat) -> None:
    with k.when(seat.field("asleep").atomic_load() != 0):
        k.call("pthread_mutex_lock", I32, seat.field("mutex").address)
        seat.field("asleep").atomic("xchg", 0)
        k.call("pthread_mutex_unlock", I32, seat.field("mutex").address)
        k.call("pthread_cond_signal", I32, seat.field("condition").address)


def _call_step(k: Function, step: Record, arguments: Value, task: Index, scratch: Value) -> None:
    k.call(step["function"].to(ADDRESS), None, arguments, step["parameters"].to(ADDRESS), k.coerce(task, I64), scratch)


def _run_task(k: Function, plan: PlanRecord, step: Record, arguments: Value, task: Index, scratch: Value) -> None:
    with k.when(plan.field("is_stopped").atomic_load() == 0):
        _call_step(k, step, arguments, task, scratch)


def _define_work(k: Function) -> None:
    pool, number, scratch = PoolRecord(k.parameters[0]), k.parameters[1], k.parameters[2]
    threads, arguments = pool["threads"], pool["arguments"].to(ADDRESS)
    Pointer(scratch, I64)[0] = NO_KEY
    with k.when(pool["rounds"] > 1):
        k.call("work_in_rounds", None, *k.parameters)
        k.leave()
    for distance in k.range(threads):
        seat = _seat(pool, (number + distance) % threads)
        for _ in k.repeat(lambda seat=seat: seat.field("next").atomic_load() < seat["stop"]):  # type: ignore[misc]
            task = seat.field("next").atomic("add", 1)
            with k.when(task < seat["stop"]):
                _run_task(k, PlanRecord(pool["plan"]), pool, arguments, task, scratch)


def _define_rounds(k: Function) -> None:
    pool, number, scratch = PoolRecord(k.parameters[0]), k.parameters[1], k.parameters[2]
    threads, arguments, last_takeover = pool["threads"], pool["arguments"].to(ADDRESS), k.var(-2)

    def see_through(seat: Seat, round: Index, patience: Index) -> None:
        def unfinished() -> Value:
            return seat.field("finished").atomic_load() <= round

        _pause(k, unfinished, patience)
        with k.when(unfinished()):
            claimed = seat.field("claimed")
            with k.when(claimed.atomic_load() == round), k.when(claimed.atomic("max", round + 1) == round):
                for task in k.range(seat["next"], seat["stop"]):
                    _run_task(k, PlanRecord(pool["plan"]), pool, arguments, round * pool["tasks"] + task, scratch)
                seat.field("finished").atomic("xchg", round + 1)
                last_takeover.value = select(seat.address == _seat(pool, number).address, last_takeover.value, round)
            for _ in k.repeat(unfinished):
                _spin(k, unfinished)

    for round in k.range(pool["rounds"]):
        for place in k.range(number, number + threads):
            is_due = (place == number) | (last_takeover.value + 1 >= round)  # who was away is likely still away
            seat = _seat(pool, select(place < threads, place, place - threads))
            see_through(seat, round, select(is_due, 0, _SPINS_BEFORE_TAKING_OVER))


def _pause(k: Function, waiting: Callable[[], Value], most_spins: Index) -> Value:
    """Gives the number of spins."""
    spins = k.var(0)
    for _ in k.repeat(lambda: waiting() & (spins.value < most_spins)):
        spins.value += 1
        if k.target.family.spin_hint:
            name, arguments = k.target.family.spin_hint
            k.call(name, None, *(k.constant(argument, I32) for argument in arguments))
    return spins.value


def _spin(k: Function, waiting: Callable[[], Value]) -> None:
    """Waits for a few microseconds at most, and then offers the core to any thread that needs it."""
    with k.when(_pause(k, waiting, _SPINS_PER_YIELD) == _SPINS_PER_YIELD):
        k.call("sched_yield", I32)


def _now(k: Function) -> Value:
    time = Pointer(k.stack(I64, 2), I64)
    k.call("clock_gettime", I32, k.constant(_CLOCK_MONOTONIC, I32), time.address)
    return time[0] * 1_000_000_000 + time[1]


def _join_in(k: Function, pool: PoolRecord, seat: Seat, number: Value) -> None:
    scratch = k.call("grow_scratch", ADDRESS, seat.field("scratch").address, pool["scratch_bytes"])
    with k.when(scratch != 0):
        _adopt_float_mode(k, pool.field("float_mode"))
        k.call("work", None, pool.address, number, scratch)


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
                _join_in(k, pool, seat, number)
                wanted.value = 1
            gate.atomic("add", -1)
            with k.when(wanted.value):
                deadline.value = _now(k) + SPIN_NANOSECONDS
        with k.when(pool.field("is_closing").atomic_load() != 0):
            k.leave(0)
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
    refused, null = k.var(0), k.constant(0, ADDRESS)
    for _ in k.repeat(lambda: (pool["workers"] < wanted) & (refused.value == 0)):
        number = pool["workers"] + 1
        seat = _seat(pool, number)
        seat["pool"], seat["number"], seat["asleep"], seat["scratch"] = pool.address, number, 0, 0
        k.call("pthread_mutex_init", I32, seat.field("mutex").address, null)
        k.call("pthread_cond_init", I32, seat.field("condition").address, null)
        failure = k.call("pthread_create", I32, seat.field("thread").address, null, k.symbol("worker"), seat.address)
        refused.value = failure.to(I64)
        with k.when(failure == 0):
            pool["workers"] = number


def _define_guest(k: Function) -> None:
    """What each thread of a borrowed team runs. The first is the caller, whose scratch is in its seat."""
    pool, own_mode = PoolRecord(k.parameters[0]), Pointer(k.stack(I64), I64)
    number = k.call(PlanRecord(pool["plan"])["team_number"].to(ADDRESS), I32).to(I64)
    seat = _seat(pool, number)
    with k.when(number == 0):
        k.call("work", None, pool.address, number, seat["scratch"].to(ADDRESS))
    with k.when((number > 0) & (number < pool["threads"])):
        _save_float_mode(k, own_mode)
        _join_in(k, pool, seat, number)
        _adopt_float_mode(k, own_mode)


def _define_share(k: Function) -> None:
    pool, step = PoolRecord(k.parameters[0]), StepRecord(k.parameters[1])
    arguments, scratch, plan = k.parameters[2], k.parameters[3], PlanRecord(k.parameters[4])
    borrows, tasks, gate = plan["fork_team"] != 0, step["tasks"], pool.field("gate")
    _hire(k, pool, select(borrows, 0, step["threads"] - 1))
    threads = select(borrows, step["threads"], minimum(step["threads"], pool["workers"] + 1))
    for number in k.range(threads):
        seat = _seat(pool, number)
        seat["next"], seat["stop"] = tasks * number // threads, tasks * (number + 1) // threads
        with k.when(step["rounds"] > 1):
            seat["claimed"] = seat["finished"] = 0
    for name in ("function", "parameters", "tasks", "rounds"):
        pool[name] = step[name]
    pool["arguments"], pool["threads"], pool["plan"] = arguments, threads, plan.address
    pool["scratch_bytes"] = plan["scratch_bytes"]
    _save_float_mode(k, pool.field("float_mode"))  # or the bits would depend on which thread ran a task
    with k.when(borrows):
        _seat(pool, 0)["scratch"] = scratch
        default = k.constant(0, I32)  # asking for a smaller team would end the threads that are left over
        k.call(plan["fork_team"].to(ADDRESS), None, k.symbol("work_as_guest"), pool.address, default, default)
        k.leave()
    gate.atomic("add", _SERIAL + _OPEN)
    for number in k.range(1, threads):
        _wake(k, _seat(pool, number))
    k.call("work", None, pool.address, k.constant(0, I64), scratch)
    gate.atomic("add", -_OPEN)

    def occupied() -> Value:
        return (gate.atomic_load() & _INSIDE) != 0

    for _ in k.repeat(occupied):
        _spin(k, occupied)


def _define_locate(k: Function) -> None:
    """Gives a step's arguments: the plan's own, or the table, filled from its places."""
    step, (arguments, table) = StepRecord(k.parameters[0]), (Pointer(each, I64) for each in k.parameters[1:3])
    for index in k.range(step["place_count"]):
        place = _PlaceRecord(step["places"], index)
        start = k.var(select(place["slot"] == SCRATCH_SLOT, k.parameters[3].to(I64), 0))
        with k.when(place["slot"] >= 0):
            start.value = arguments[place["slot"]]
        table[index] = start.value + place["offset"]
    k.leave(select(step["place_count"] > 0, table.address, arguments.address))


def _define_band(k: Function) -> None:
    """Is called as a step is, with the first StepRecord of all the bands for its parameters."""
    (slots, first, band, scratch), table = k.parameters, k.stack(I64, MAX_SLOTS)
    length = StepRecord(first)["band_steps"]
    for index in k.range(band * length, (band + 1) * length):
        step = StepRecord(first, index)
        arguments = k.call("locate", ADDRESS, step.address, slots, table, scratch)
        Pointer(scratch, I64)[0] = NO_KEY
        for task in k.range(step["tasks"] * step["rounds"]):
            _call_step(k, step, arguments, task, scratch)


def _next_step(k: Function, plan: PlanRecord, position: Variable) -> StepRecord:
    """Moves past a step, or past all the bands that start there, which it gives as one step."""
    step, joined = StepRecord(plan.end.address, position.value), StepRecord(k.stack(I64, StepRecord.words))
    has_bands = step["bands"] > 0
    position.value += select(has_bands, step["bands"] * step["band_steps"], 1)
    with k.when(has_bands):
        joined["function"], joined["parameters"] = k.symbol("run_band"), step.address
        joined["tasks"], joined["threads"] = step["bands"], step["band_threads"]
        joined["rounds"], joined["place_count"] = 1, 0
    return StepRecord(select(has_bands, joined.address, step.address))


def _define_run(k: Function) -> None:
    pool, plan, slots = PoolRecord(k.parameters[0]), PlanRecord(k.parameters[1]), k.parameters[2]
    scratch = k.call("grow_scratch", ADDRESS, k.parameters[3], plan["scratch_bytes"])
    with k.when(scratch == 0):
        k.leave(1)
    block, table = Pointer(k.stack(I64), I64), k.stack(I64, MAX_SLOTS)

    def swap_with_keeper() -> None:
        """Of callers that overlap, one finds the keeper empty, and one frees what the other left there."""
        with k.when(plan["keeper"] != 0):
            block[0] = Pointer(plan["keeper"].to(ADDRESS), I64).atomic("xchg", block[0])

    def note_time(index: Index) -> None:
        with k.when(plan["times"] != 0):
            Pointer(plan["times"].to(ADDRESS), I64)[index] = _now(k)

    block[0] = Pointer(slots, I64)[WORKSPACE_SLOT] = 0
    with k.when(plan["workspace_bytes"] > 0):
        swap_with_keeper()
        workspace = k.call("grow_scratch", ADDRESS, block.address, plan["workspace_bytes"])
        Pointer(slots, ADDRESS)[WORKSPACE_SLOT] = workspace
        with k.when(workspace == 0):
            k.call("free", None, block[0].to(ADDRESS))
            k.leave(1)
    position = k.var(0)
    for _ in k.repeat(lambda: position.value < plan["steps"]):
        note_time(position.value)
        step, alone = _next_step(k, plan, position), k.var(1)
        arguments = k.call("locate", ADDRESS, step.address, slots, table, scratch)
        with k.when(step["threads"] > 1):  # a caller that finds the pool taken works by itself
            alone.value = pool.field("busy").atomic("xchg", 1)
        for is_alone in k.cases(alone.value != 0):
            if is_alone:
                Pointer(scratch, I64)[0] = NO_KEY
                for task in k.range(step["tasks"] * step["rounds"]):
                    _run_task(k, plan, step, arguments, task, scratch)
            else:
                k.call("share_step", None, pool.address, step.address, arguments, scratch, plan.address)
                pool.field("busy").atomic("xchg", 0)
    note_time(plan["steps"])
    with k.when(plan["workspace_bytes"] > 0):
        swap_with_keeper()
        k.call("free", None, block[0].to(ADDRESS))
    k.leave(0)
