"""How one image's work is cut for many threads. This reads plans: nothing here runs on that many cores."""

import math

import pytest
from support.plans import steps_of
from support.targets import machine_named

from lanewise.cli.problem_strings import parse
from lanewise.cli.workloads import LAYOUTS, Workload
from lanewise.core.problems import has_layout
from lanewise.primitives.planner import CYCLES_PER_THREAD

PROBLEMS = """
    conv mb1ic3oc64_ih224kh7sh2ph3
    conv mb1ic64oc64_ih56kh3ph1
    conv mb1ic256oc256_ih14kh3ph1
    conv mb1ic512oc512_ih7kh3ph1
    conv mb1ic256oc256_ih28kh3sh2ph1
    conv mb1ic64oc256_ih56kh1
    conv mb1ic2048oc512_ih7kh1
    conv g144mb1ic144oc144_ih56kh3ph1
    conv g960mb1ic960oc960_ih7kh3ph1
    deconv mb1ic128oc64_ih56kh2sh2
    ip mb1ic1024oc4096
    ip mb128ic768oc768
    matmul 12x197x64:12x64x197
    pool mb1ic64_ih112kh3sh2ph1
    reorder 1x256x56x56
    eltwise 1x256x56x56
    softmax 1536x512
    softmax 1x2000000
    lnorm 512x768
    gnorm g32mb1ic320_ih64
    gnorm g1mb1ic320_ih64
    bnorm mb1ic64_ih112
    reduction 1x256x56x56:1x256x1x1
    reduction 1x256x56x56:1x1x1x1
    attention mb1h12_q512_d64
    attention mb1h8_q1k2048_d128
    rnn t10mb1sic1024
    resampling mb1ic128_ih56oh112
    concat 1x128x56x56:1x128x56x56
""".strip().splitlines()
# For each number of threads: how many even shares the busiest thread may take, and how many cycles on top.
ALLOWED = {8: (1.35, 0), 64: (2, 50_000), 192: (2, 80_000)}


@pytest.mark.parametrize("line", [line.strip() for line in PROBLEMS])
def test_no_thread_takes_much_more_than_its_share(line):
    problem = parse(*line.split()).problem
    for layout in LAYOUTS[: 1 + has_layout(problem)]:
        workload = Workload(problem, layout)
        for threads, (shares, slack) in ALLOWED.items():
            steps = steps_of(workload.prepared_call(workload.new_output()), machine_named("avx512"), threads=threads)
            busiest = sum(step.cycles / step.tasks * math.ceil(step.tasks / step.threads) for step in steps)
            even = sum(step.cycles / max(1, min(threads, step.cycles // CYCLES_PER_THREAD)) for step in steps)
            assert busiest <= shares * even + slack, (layout, threads)
