"""Calls under qemu: what the guest notices, and how its process lives and ends."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import assembly, probes
from support.arrays import assert_gaps_untouched, dense, guarded, small_integers
from support.c_programs import build_program, run_program
from support.calls import assert_equal, check
from support.cases import linear
from support.processes import IN_A_CHILD, run_python
from support.targets import hide_qemu, hide_zig, strictly_on

import lanewise as lw
from lanewise.runtime import emulator
from lanewise.runtime.plan import FIRST_INPUT_SLOT

PATIENCE_SECONDS = 20
on_both_families = pytest.mark.parametrize("name", ["rvv128", "neon"])

# Part of a script.
GUESTS = """
    import signal
    from support import probes

    def guests():
        statuses = {}
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            try:
                statuses[int(pid)] = open(f"/proc/{pid}/status").read()
            except OSError:
                pass
        return [pid for pid, text in statuses.items() if "qemu" in text and f"PPid:\\t{os.getpid()}\\n" in text]

    def work():
        check(linear(9, 20, 17))
"""


def run_emulated(*parts, **options):
    return run_python(GUESTS, *parts, **{"LANEWISE_TARGET": "rvv128", **options})


def test_the_environment_chooses_an_emulated_target_and_one_guest_serves_every_call():
    script = """
        print(len(guests()))
        work()
        first = guests()
        check(CASES["reorder: transpose"])
        print(len(first), guests() == first, "rvv128" in lw.MaxPool(2).explain(np.ones((1, 1, 4), np.float32)))
    """
    assert run_emulated(script).stdout.split() == ["0", "1", "True", "True"]


@pytest.mark.parametrize("name", ["rvv128", "neon", "rv64"])
def test_several_guest_threads_give_the_same_bits(name):
    script = """
        from support.calls import assert_same_bits_on_any_threads

        def guest_threads():
            return len(os.listdir(f"/proc/{guests()[0]}/task"))

        lw.set_num_threads(1)
        work()
        before = guest_threads()
        assert_same_bits_on_any_threads(CASES["conv: packed weights"], lw.set_num_threads)
        print(guest_threads() - before)
    """
    assert int(run_emulated(script, LANEWISE_TARGET=name).stdout) == 6


def test_arrays_that_native_code_could_not_use_in_place():
    case = linear(21, 21, 21)
    arrays = case.arrays()
    expected, x = case.expected(arrays), arrays.inputs[0]
    unaligned = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), 1)
    with lw.target("rvv128"):
        for out in (unaligned, np.zeros(x.shape, ">f4"), x):
            assert case.run(arrays._replace(out=out)) is out
            assert_equal(out, expected)


def test_a_strided_result_keeps_its_gaps():
    with lw.target("rvv128"):
        check(linear(5, 7, 9, out=dense(5, 9, steps=(-1, 2), margin=1)))


def test_tail_and_masked_lanes_are_poisoned(tmp_path):
    source = r"""
        #include <stdio.h>
        int main(void) {
            int lanes[4];
            __asm__ volatile(
                ".option arch, +v\n"
                "vsetivli zero, 4, e32, m1, ta, ma\n vmv.v.i v8, 0\n vmv.v.i v9, 0\n vmv.v.i v0, 1\n"
                "vsetivli zero, 2, e32, m1, ta, ma\n vadd.vi v8, v9, 7, v0.t\n"
                "vsetivli zero, 4, e32, m1, ta, ma\n vse32.v v8, (%0)" : : "r"(lanes) : "memory");
            printf("%d %d %d %d", lanes[0], lanes[1], lanes[2], lanes[3]);
        }
    """
    program = build_program(tmp_path, "rv64", source)
    for name in ("rvv128", "rvv256", "rvv512", "rvv1024"):
        assert run_program(program, name, emulate=True) == "7 -1 -1 -1"  # computed, masked, tail, tail


@on_both_families
@pytest.mark.parametrize(
    ("side", "stray"),
    [
        ("end", {"read": 5}),
        ("start", {"read": -1}),
        ("end", {"write": 5}),
        ("start", {"write": -1}),
        ("end", {"into": FIRST_INPUT_SLOT}),
    ],
    ids=str,
)
def test_a_stray_access_raises_and_the_next_call_works(name, side, stray, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for a core dump
    x, out = guarded(dense(5), [1, 2, 3, 4, 5], side), guarded(dense(5), 0, side)
    with lw.target(name):
        with pytest.raises(RuntimeError, match=f"{name}.*Segmentation fault"):
            probes.move(x, out, **stray)
        assert_equal(probes.move(x, out, read=4, write=4), [0, 0, 0, 0, 5])


def test_the_operator_tests_would_notice_an_access_between_elements():
    x, out = (guarded(dense(2, steps=(2,)), 1) for _ in range(2))
    with strictly_on("rvv128"):
        assert np.isnan(probes.move(x, out, read=1)[0])
        probes.move(x, out, write=1)
    with pytest.raises(AssertionError):
        assert_gaps_untouched(out)


def test_a_guest_that_holds_too_many_kernels_is_replaced(monkeypatch):
    monkeypatch.setattr(emulator, "KERNELS_IN_MEMORY", 1)
    with lw.target("rvv128"):
        check(linear(9, 20, 17))
        open_files = len(os.listdir("/proc/self/fd"))
        check(linear(9, 20, 17))
    assert len(os.listdir("/proc/self/fd")) == open_files


def test_concurrent_callers_on_two_targets():
    weight = small_integers(17, 20)
    layer = lw.Linear(weight)

    def caller(number):
        x = small_integers(9 + number, 20)
        with lw.target(("rvv128", "neon")[number % 2]):
            for _ in range(20):
                assert_equal(layer(x), x @ weight.T)

    with ThreadPoolExecutor(6) as callers:
        list(callers.map(caller, range(6)))


def test_a_forked_child_starts_its_own_guest_and_leaves_the_parents():
    script = """
        def child():
            work()
            assert len(guests()) == 1

        work()
        before = guests()
        print(in_a_child(child))
        work()
        print(guests() == before)
    """
    assert run_emulated(IN_A_CHILD, script).stdout.split() == ["0", "True"]


BUSY_IN_A_THREAD = """
    def guest_ticks():
        return int(open(f"/proc/{guests()[0]}/stat").read().rpartition(")")[2].split()[11])

    work()
    spinning = guest_ticks() + 10
    threading.Thread(target=probes.spin_for_ever, daemon=True).start()
    while guest_ticks() < spinning:
        time.sleep(0.01)
"""


def test_a_fork_during_another_threads_call():
    assert run_emulated(IN_A_CHILD, BUSY_IN_A_THREAD, "print(in_a_child(work))").stdout == "0\n"


def test_an_interrupted_call_ends_its_guest_and_the_next_call_works():
    script = """
        work()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            probes.spin_for_ever()
        except KeyboardInterrupt:
            print(guests())
        work()
    """
    assert run_emulated(script).stdout == "[]\n"


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except FileNotFoundError, ProcessLookupError:
        return False


@pytest.mark.parametrize("activity", ["work()", BUSY_IN_A_THREAD], ids=["idle", "busy"])
@pytest.mark.parametrize(
    ("ending", "status"), [("pass", 0), ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL)], ids=["exit", "kill"]
)
def test_no_guest_outlives_python(activity, ending, status):
    detach = "os.dup2(os.open(os.devnull, os.O_WRONLY), 2)"  # a survivor would hold the pipe open
    pid = int(run_emulated(detach, activity, "print(*guests(), flush=True)", ending, status=status).stdout)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while is_running(pid) and time.monotonic() < deadline:
        time.sleep(0.01)
    if is_running(pid):
        os.kill(pid, signal.SIGKILL)
        pytest.fail("qemu outlived Python")


@pytest.mark.parametrize(
    ("hide", "remedy"),
    [(hide_qemu, "qemu-riscv64.*apt-get install qemu-user"), (hide_zig, r"lanewise\[cross\].*pip install")],
)
def test_a_missing_tool_is_named_with_its_install_command(hide, remedy, monkeypatch, empty_cache):
    monkeypatch.setattr(emulator, "_emulators", {})
    hide(monkeypatch)
    with lw.target("rvv128"), pytest.raises(RuntimeError, match=remedy):
        lw.relu([1])


@on_both_families
def test_assembly_needs_neither_qemu_nor_the_linker(name, monkeypatch):
    hide_qemu(monkeypatch)
    hide_zig(monkeypatch)
    with lw.target(name):
        text = lw.Linear(small_integers(64, 64)).assembly(small_integers(32, 64))
    assert assembly.matching(assembly.VECTOR_MULTIPLY, assembly.lines_of(text))
    assert {"rvv128": "vfmacc", "neon": "fmla"}[name] in text


def as_if_foreign(name):
    """Part of a script. It takes a process of its own, since plans remember how they run."""
    return f"""
        from lanewise.targets import TARGETS, host

        host.host_target()
        others = [target for target in host.native_targets() if target.name != "{name}"]
        host.native_targets = lambda: others
    """


@pytest.mark.parametrize(("name", "step"), [("sse4", 8), ("avx2", 2)])
def test_x86_code_runs_on_the_oldest_cpu_that_it_is_for(name, step):
    script = f"""
        typed = [linear(5, 20, 17).typed(dtype) for dtype in (np.int8, np.float16)]
        for case in [*CASES.values()][::{step}] + typed:  # a sample, since qemu is slow at x86's vectors
            check_arrays(case, case.arrays())
        print(len(guests()))
    """
    assert run_emulated(as_if_foreign(name), script, LANEWISE_TARGET=name).stdout == "1\n"


def test_an_instruction_that_is_too_new_would_be_noticed(tmp_path):
    script = f"""
        import dataclasses, pytest

        os.chdir({str(tmp_path)!r})  # for a core dump
        TARGETS["avx2"] = dataclasses.replace(TARGETS["avx2"], qemu_cpu=TARGETS["sse4"].qemu_cpu)
        with pytest.raises(RuntimeError) as error:
            work()
        print(error.value)
    """
    assert "Illegal instruction" in run_emulated(as_if_foreign("avx2"), script, LANEWISE_TARGET="avx2").stdout
