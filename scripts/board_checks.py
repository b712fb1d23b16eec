"""What must hold on each board of run_native.py, which says in the environment what the board is."""

import os
import subprocess

import pytest

import lanewise as lw
from lanewise.api.counting import count_instructions
from lanewise.cli.data import relative_error
from lanewise.cli.drivers.driver import ERROR_BOUND
from lanewise.cli.problem_strings import parse
from lanewise.cli.workloads import Workload
from lanewise.codegen.compiler import Library
from lanewise.codegen.kernel import Source
from lanewise.codegen.loading import load
from lanewise.runtime import native
from lanewise.targets import TARGETS, host_target, native_targets

TARGET = TARGETS[os.environ["EXPECTED_TARGET"]]
EXTENSIONS = os.environ["EXPECTED_EXTENSIONS"].split()
FAMILY = [name for name, target in TARGETS.items() if target.family == TARGET.family]
RUNNABLE = FAMILY[: FAMILY.index(TARGET.name) + 1]
FOREIGN = [*FAMILY[len(RUNNABLE) :][:1], "rvv256" if TARGET.name == "neon" else "neon"]


def convolution() -> Workload:
    """With tails on every axis, and enough work for two threads."""
    return Workload(parse("conv", "mb1ic19oc37ih23kh3ph1").problem, "nhwc")


def assert_right(workload: Workload) -> None:
    assert relative_error(workload.prepared_call(workload.new_output())(), workload.expected()) <= ERROR_BOUND


def test_the_cpu_is_detected() -> None:
    assert [target.name for target in native_targets()] == RUNNABLE
    assert (host_target().name, host_target().features) == (TARGET.name, (*TARGET.features, *EXTENSIONS))


@pytest.mark.skipif(TARGET.family.architecture != "riscv64", reason="zba is RISC-V's")
def test_only_code_for_this_very_cpu_uses_its_extensions() -> None:
    workload = convolution()
    assert ("zba" in workload.layer.assembly(workload.arrays[0])) == ("zba" in EXTENSIONS)
    with lw.target(TARGET.name):
        assert "zba" not in workload.layer.assembly(workload.arrays[0])


@pytest.mark.parametrize("name", RUNNABLE)
def test_what_the_cpu_can_run_runs_in_process(name: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a process was started"))
    assert_right(convolution())
    with lw.target(name):
        assert_right(convolution())


@pytest.mark.parametrize("name", FOREIGN)
def test_any_other_target_is_emulated_and_counted(name: str, monkeypatch: pytest.MonkeyPatch) -> None:
    def load_only_own_code(source: Source) -> Library:
        assert source.target == host_target()  # which packs the weights
        return load(source)

    monkeypatch.setattr(native, "load", load_only_own_code)
    workload = convolution()
    with lw.target(name):
        assert_right(workload)
        count = count_instructions(workload.prepared_call(workload.new_output()))
    # A misread log would give a count below what the lanes allow, or far above.
    assert 1 / 2 < count * TARGETS[name].lanes / workload.problem.multiply_adds < 20
