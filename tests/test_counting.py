"""Instruction counts are exact, and the RISC-V kernels stay within theirs."""

import pytest
from support import probes
from support.cases import CASES

import lanewise as lw
from lanewise.api.counting import count_instructions
from lanewise.cli.problem_strings import parse
from lanewise.cli.workloads import LAYOUTS, Workload

on_both_families = pytest.mark.parametrize("name", ["rvv128", "neon"])


@pytest.mark.parametrize(
    ("name", "code", "instructions"),
    [
        ("rv64", probes.words(0x00000013), 1),  # nop
        ("rv64", probes.words(0x00010001), 2),  # c.nop; c.nop
        ("rvv128", probes.words(0xCD027057, 0x02840457), 2),  # vsetivli zero, 4, e32, m1, ta, ma; vadd.vv v8, v8, v8
        ("neon", probes.words(0xD503201F, 0x4E20CC00), 2),  # nop; fmla v0.4s, v0.4s, v0.4s
    ],
    ids=["scalar", "compressed", "vector", "arm"],
)
def test_each_instruction_counts_once_each_time_that_it_runs(name, code, instructions):
    def count(copies):
        return count_instructions(lambda: probes.execute(code * copies, times=7))

    with lw.target(name):
        assert count(1501) - count(1) == 7 * 1500 * instructions  # over a page, and more than qemu's longest block


@on_both_families
def test_a_count_is_repeatable_and_adds_up(name, set_threads):
    case = CASES["product: in place with a tail"]
    arrays = case.arrays()
    with lw.target(name):
        once = count_instructions(lambda: case.run(arrays))
        set_threads(5)
        assert count_instructions(lambda: [case.run(arrays) for _ in range(12)]) == 12 * once > 0


@on_both_families
def test_a_count_by_blocks_equals_one_by_single_steps(name, monkeypatch):
    case = CASES["product: broadcast batch"]
    arrays = case.arrays()
    with lw.target(name):
        by_blocks = count_instructions(lambda: case.run(arrays))
        for spelling in ("QEMU_SINGLESTEP", "QEMU_ONE_INSN_PER_TB"):
            monkeypatch.setenv(spelling, "1")
        assert count_instructions(lambda: case.run(arrays)) == by_blocks


def test_a_native_call_cannot_be_counted():
    with pytest.raises(ValueError, match="emulated"):
        count_instructions(lambda: lw.relu([1]))


def instructions_for(problem, layout, target):
    workload = Workload(problem, layout)
    with lw.target(target):
        return count_instructions(workload.prepared_call(workload.new_output()))


# The two ends of ResNet-50: the fewest channels, and the narrowest image.
ONE_BY_ONE = ["mb1ic64oc64ih56kh1", "mb1ic2048oc512ih7kh1"]


@pytest.mark.parametrize(("target", "bound"), [("rvv128", 0.20), ("rvv256", 0.10)])
@pytest.mark.parametrize(
    ("driver", "text", "layout"),
    [*(("conv", text, layout) for text in ONE_BY_ONE for layout in LAYOUTS), ("ip", "mb128ic768oc768", "nchw")],
)
def test_instructions_per_multiply_add(target, bound, driver, text, layout):
    problem = parse(driver, text).problem
    assert instructions_for(problem, layout, target) / problem.multiply_adds <= bound


def test_instructions_per_output_of_max_pooling():
    problem = parse("pool", "mb1ic64ih112kh3sh2ph1").problem
    assert instructions_for(problem, "nchw", "rvv128") / (64 * 56 * 56) <= 4
