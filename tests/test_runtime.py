"""Threads, forks, memory, and the settings that steer them."""

import gc
import os
import shlex
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.arrays import normal, small_integers
from support.calls import assert_equal, check_arrays
from support.cases import CASES
from support.processes import IN_A_CHILD, run_python

import lanewise as lw
from lanewise.api.settings import current
from lanewise.cli import main
from lanewise.runtime.cores import usable_cores
from lanewise.targets import native_targets

PATIENCE_SECONDS = 20
OLDEST_TARGET = native_targets()[0].name

# Parts of scripts.
SHARED_WORK = """
    def thread_count():
        return len(os.listdir("/proc/self/task"))

    lw.set_num_threads(3)
    layer, x = lw.Linear(np.ones((256, 256), np.float32)), np.ones((256, 256), np.float32)

    def work():
        assert (layer(x) == 256).all()
"""


def test_a_forked_child_starts_workers_of_its_own():
    script = """
        def child():
            work()
            assert thread_count() == 3
            check(linear(40, 50, 60))
            assert in_a_child(work) == 0

        work()
        print(in_a_child(child))
        work()
    """
    assert run_python(SHARED_WORK, IN_A_CHILD, script).stdout == "0\n"


@pytest.mark.parametrize("activity", ["check(linear(9, 100 + round, 17))", "work()"], ids=["compiles", "computes"])
def test_a_fork_while_another_thread_is_busy(activity, empty_cache):
    script = f"""
        import itertools
        import numpy.random, numpy.testing  # Python itself does not survive a fork during an import

        def keep_busy():
            for round in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
                {activity}

        def child():
            work()
            check(CASES["reorder: transpose"])

        done, busy = threading.Event(), threading.Thread(target=keep_busy, daemon=True)
        busy.start()
        print([time.sleep(0.02) or in_a_child(child) for _ in range(5)])
        done.set()
        busy.join()
    """
    finished = run_python(SHARED_WORK, IN_A_CHILD, script)
    assert finished.stdout == "[0, 0, 0, 0, 0]\n" and "Traceback" not in finished.stderr


def test_eight_callers_share_a_layer_and_a_function(set_threads):
    set_threads(3)
    weight, start = small_integers(70, 130), threading.Barrier(8)
    layer = lw.Linear(weight, post=lambda y, skip: y + skip)

    def caller(number):
        x = small_integers(60 + number % 3, 130, seed=number)
        expected = x @ weight.T + number
        start.wait()
        for _ in range(100):
            assert np.array_equal(layer(x, number), expected)
            assert np.array_equal(lw.linear(x, weight, post=lambda y: y + number), expected)

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(caller, range(8)))


def test_the_thread_count_may_change_between_calls_and_exceed_the_cores(set_threads):
    weight, x = small_integers(256, 256), small_integers(512, 256)
    layer, expected = lw.Linear(weight), x @ weight.T
    for threads in [2, 1, 4 * usable_cores() + 1, 3, 1, 2] * 10:
        set_threads(threads)
        assert lw.get_num_threads() == threads
        assert np.array_equal(layer(x), expected)


def test_workers_start_only_when_a_call_needs_them():
    script = """
        before = thread_count()
        lw.relu(x[0])
        lw.set_num_threads(1)
        work()
        print(thread_count() - before)
        for threads in (4, 2):
            lw.set_num_threads(threads)
            work()
            print(thread_count() - before)
    """
    assert run_python(SHARED_WORK, script).stdout.split() == ["0", "3", "3"]


def test_workers_go_to_sleep_and_wake_again():
    script = f"""
        def others_time():
            return time.process_time() - time.thread_time()

        def others_run_during(action):
            before = others_time()
            action()
            return others_time() - before > 0.002

        def eventually(condition):
            deadline = time.monotonic() + {PATIENCE_SECONDS}
            while not (holds := condition()) and time.monotonic() < deadline:
                pass
            return holds

        def others_sleep():
            states = [open(f"/proc/self/task/{{task}}/stat").read() for task in os.listdir("/proc/self/task")]
            return sum(") R " in state for state in states) == 1

        for _ in range(2):
            print(eventually(lambda: others_run_during(lambda: [work() for _ in range(100)])))
            print(eventually(lambda: others_sleep() and not others_run_during(lambda: time.sleep(0.1))))
    """
    assert run_python(SHARED_WORK, script).stdout.split() == ["True"] * 4


def test_other_python_threads_run_during_a_call(set_threads):
    set_threads(1)
    layer, x = lw.Linear(normal(512, 512)), normal(512, 512)
    out, go, has_run = layer(x, out=layer(x)), threading.Event(), threading.Event()
    other, interval = threading.Thread(target=lambda: go.wait() and has_run.set()), sys.getswitchinterval()
    other.start()
    sys.setswitchinterval(10 * PATIENCE_SECONDS)  # now only a call that gives the GIL up lets the other run
    try:
        go.set()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not has_run.is_set() and time.monotonic() < deadline:
            layer(x, out=out)
        assert has_run.is_set()
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.parametrize(
    "ending",
    [
        "work()",
        "work(); time.sleep(0.05)",
        "import atexit; atexit.register(work)",
        "work(); threading.Thread(target=lambda: [*iter(work, 0)], daemon=True).start(); time.sleep(0.05)",
    ],
    ids=["workers spin", "workers sleep", "first call at exit", "a daemon thread calls"],
)
def test_the_interpreter_exits_cleanly(ending):
    assert run_python(SHARED_WORK, ending).stderr == ""


@pytest.mark.parametrize("rows", [1, 300], ids=["small result", "large result"])
def test_calls_leak_no_references(rows):
    layer, x = lw.Linear(normal(8, 8)), normal(rows, 8)
    other, out = normal(2, 8), layer(x)
    watched = (x, out, other, x.dtype, np.dtype(np.uint8), np.ndarray, None)

    def counts_after(rounds):
        for _ in range(rounds):
            layer(x), layer(x), layer(x, out=out), layer(x, out=out), layer(other), lw.relu(x, out=x)
        gc.collect()
        return np.array([sys.getrefcount(item) for item in watched])

    before = counts_after(2)
    assert (abs(counts_after(500) - before) < 100).all()


@pytest.mark.quick
def test_nothing_keeps_a_callers_arrays_or_layers_alive():
    x, weight, operand = normal(3, 8), normal(5, 8), normal(5)
    layer = lw.Linear(weight, post=lambda y, z=operand: y + z)
    results = [layer(x), lw.linear(x, weight, post=lambda y, z=operand: y + z)]
    references = [weakref.ref(item) for item in (x, weight, operand, layer, *results)]
    del x, weight, operand, layer, results
    gc.collect()
    assert [reference() for reference in references] == [None] * len(references)


def test_results_workspace_scratch_and_packed_weights_are_freed():
    script = """
        def resident_megabytes():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20

        def one_round():  # each of the four takes at least 64 KiB
            lw.Linear(x)(x, out=np.empty((256, 512), np.float32)[:, ::2])
            lw.linear(x, x)

        def in_new_threads(rounds):
            for _ in range(rounds):
                thread = threading.Thread(target=one_round)
                thread.start()
                thread.join()

        in_new_threads(20)
        before = resident_megabytes()
        in_new_threads(500)
        print(resident_megabytes() - before)
    """
    finished = run_python(SHARED_WORK, script)
    assert float(finished.stdout) < 6 and finished.stderr == ""


def test_a_call_that_runs_out_of_memory_raises_and_the_next_one_works():
    script = """
        import pytest, resource

        work()
        size = 2**15  # the result, or the workspace that stands in for a strided one, takes 4 GiB
        column, row = np.ones((size, 1), np.float32), np.ones((1, size), np.float32)
        strided = np.lib.stride_tricks.as_strided(np.empty(4 * size, np.float32), (size, size), (4, 8))
        used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, used + 2**30))
        for out in (None, strided):
            with pytest.raises(MemoryError):
                lw.matmul(column, row, out=out)
        work()
        print("recovered")
    """
    assert run_python(SHARED_WORK, script).stdout == "recovered\n"


V2, V1 = "0::/pod/box\n", "3:memory:/other\n2:cpu,cpuacct:/box\n"


def v1_files(quota):
    return {"cpu,cpuacct/box/cpu.cfs_quota_us": f"{quota}\n", "cpu,cpuacct/box/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        (None, {}, 8),
        (V2, {}, 8),
        (V2, {"pod/box/cpu.max": "max 100000\n"}, 8),
        (V2, {"pod/box/cpu.max": "300000 100000\n"}, 3),
        (V2, {"pod/box/cpu.max": "150000 100000\n"}, 2),
        (V2, {"pod/box/cpu.max": "1000 100000\n"}, 1),
        (V2, {"pod/box/cpu.max": "6400000 100000\n"}, 8),
        (V2, {"pod/box/cpu.max": "600000 100000\n", "pod/cpu.max": "200000 50000\n"}, 4),
        (V2, {"cpu.max": "200000 100000\n"}, 2),
        (V2, {"pod/box/cpu.max": "", "pod/other/cpu.max": "100000 100000\n"}, 8),
        (V1, v1_files(250000), 3),
        (V1, v1_files(-1), 8),
    ],
)
def test_usable_cores_follow_affinity_and_quota(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores


@pytest.mark.parametrize(
    ("environment", "threads"),
    [
        ({}, 1),
        ({"OMP_NUM_THREADS": "5,2"}, 5),
        ({"OMP_NUM_THREADS": "many"}, 1),
        ({"OMP_NUM_THREADS": "5", "LANEWISE_NUM_THREADS": "3"}, 3),
    ],
)
def test_default_threads_on_one_core(environment, threads):
    script = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(lw.get_num_threads())"
    assert int(run_python(script, **environment).stdout) == threads


def test_the_environment_sets_defaults_that_the_program_overrides():
    script = f"""
        from lanewise.api.settings import current

        print(current().target.name, current().precision, current().threads)
        lw.set_num_threads(2)
        with lw.target("{current().target.name}"), lw.precision("default"):
            print(current().target.name, current().precision, current().threads)
    """
    finished = run_python(script, LANEWISE_TARGET=OLDEST_TARGET, LANEWISE_PRECISION="strict", LANEWISE_NUM_THREADS="3")
    assert finished.stdout.splitlines() == [f"{OLDEST_TARGET} strict 3", f"{current().target.name} default 2"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("LANEWISE_NUM_THREADS", "0"),
        ("LANEWISE_NUM_THREADS", "two"),
        ("LANEWISE_TARGET", "z80"),
        ("LANEWISE_PRECISION", "fast"),
    ],
)
def test_a_wrong_environment_variable_is_named(name, value):
    script = """
        try:
            lw.relu([1])
        except ValueError as error:
            print(error)
    """
    message = run_python(script, **{name: value}).stdout
    assert name in message and value in message


def test_scopes_nest_end_on_errors_and_belong_to_their_thread():
    outside = current()
    with pytest.raises(KeyError), lw.target(OLDEST_TARGET):
        with lw.precision("strict"):
            assert (current().target.name, current().precision) == (OLDEST_TARGET, "strict")
        assert (current().target.name, current().precision) == (OLDEST_TARGET, "default")
        raise KeyError
    assert current() == outside
    with ThreadPoolExecutor(1) as other:
        other.submit(current).result()  # a thread that starts inside a scope may inherit it
        with lw.precision("strict"):
            assert other.submit(current).result() == outside


def test_a_used_layer_follows_the_target(target):
    weight, x = normal(3, 701), normal(5, 701)
    used = lw.Linear(weight)
    with lw.target(OLDEST_TARGET):
        used(x)
    assert_equal(used(x), lw.Linear(weight)(x))


@pytest.mark.parametrize("name", ["default", "strict", "bf16"])
def test_small_integers_are_exact_at_every_precision(name):
    case = CASES["product: packed weights"]
    with lw.precision(name):
        check_arrays(case, case.arrays())


def test_verbose_prints_one_line_for_each_call_and_bench_replays_it(capsys, monkeypatch):
    calls = [
        "lw.conv(x, np.ones((6, 2, 3, 2), 'f'), stride=2, padding=[(1, 0), (2, -1)], dilation=2, groups=2)",
        "lw.conv(nhwc, np.ones((5, 4, 3, 3), 'f'), padding='same')",
        "lw.conv(x[:, :, 0], np.ones((5, 4, 3), 'f'))",
        "layer(x)",
        "layer(x)",
        "lw.matmul(x, x[0, 0, 0])",
        "lw.matmul(x, x[0].mT)",
        "lw.max_pool(x, 2, ceil_mode=True)",
        "lw.avg_pool(nhwc, 3, padding=1, count_include_pad=False)",
        "lw.adaptive_avg_pool(x, (2, 4))",
        "lw.reorder(nhwc, layout='nchw')",
        "lw.relu(x[0, 0, 0])",
    ]
    arrays = """
        x, layer = np.ones((2, 4, 7, 9), 'f'), lw.Linear(np.ones((5, 9), 'f'))
        nhwc = np.ones((2, 7, 9, 4), 'f').transpose(0, 3, 1, 2)
    """
    lines = run_python(arrays, *calls, LANEWISE_VERBOSE="1").stderr.splitlines()
    assert len(lines) == len(calls)

    for measure in ("measure_peak_gflops", "measure_copy_bandwidth"):
        monkeypatch.setattr(f"lanewise.api.machine.{measure}", lambda *_: 1.0)
    monkeypatch.setattr("lanewise.cli.benching.time_alternately", lambda calls: dict.fromkeys(calls, 1.0))
    for line in lines:
        program, command, *arguments = shlex.split(line, comments=True)
        assert (program, command) == ("lanewise", "bench")
        assert main([command, *arguments, "--json"]) == 0, line
        assert f'"{arguments[1]}"' in capsys.readouterr().out


def test_verbose_may_be_switched_off_by_value():
    assert run_python("lw.relu([1])", LANEWISE_VERBOSE="0").stderr == ""
