"""What subnormal weights, too many threads and a busy neighbour cost us, and what they cost the peers."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np

import lanewise as lw
from benchmarks.contest import Contestant, Pace
from benchmarks.onednn.peer import OneDNN
from benchmarks.report import Report
from benchmarks.side_by_side import checked_call, right_ones
from lanewise.cli.problem_strings import parse
from lanewise.cli.workloads import Workload

_PROBLEMS = (
    ("conv", "mb1ic128oc128_ih28kh3ph1"),
    ("conv", "mb1ic256oc64_ih56kh1"),
    ("conv", "g144mb1ic144oc144_ih56kh3ph1"),
    ("ip", "mb128ic768oc768"),
)
_CALM, _SUBNORMAL, _CROWDED, _NEIGHBOUR = "calm", "subnormal weights", "4 threads a core", "a busy neighbour"


def run(report: Report, pace: Pace) -> None:
    report.heading("oneDNN and PyTorch; each time is a mean, and is followed by its ratio to a calm one")
    threads = lw.get_num_threads()
    for driver, text in _PROBLEMS:
        calm = _times(Workload(parse(driver, text).problem, "nhwc"), _CALM, threads, pace)
        for hardship in (_SUBNORMAL, _CROWDED, _NEIGHBOUR):
            times = _times(Workload(parse(driver, text).problem, "nhwc"), hardship, threads, pace)
            costs = {name: seconds / calm[name] for name, seconds in times.items()}
            columns = "".join(f"  {name} {times[name] * 1e6:8.0f} µs {costs[name]:6.2f}x" for name in times)
            line = f"{text:30} {hardship:18}{columns}"
            report.line("hardship", line, problem=text, hardship=hardship, seconds=times, costs=costs)


def _times(workload: Workload, hardship: str, threads: int, pace: Pace) -> dict[str, float]:
    from benchmarks.pytorch import PyTorch  # takes seconds to import

    if hardship == _SUBNORMAL:
        workload.arrays[1].reshape(-1)[::2] *= np.float32(1e-39)
    threads *= 4 if hardship == _CROWDED else 1
    lw.set_num_threads(threads)
    peers, expected = (
        {"oneDNN": OneDNN(threads, None, free_layouts=True), "PyTorch": PyTorch(threads)},
        workload.expected(),
    )
    with PyTorch.scope(), _busy_process() if hardship == _NEIGHBOUR else contextlib.nullcontext():
        forms = {"lanewise": [checked_call(workload, expected, one_call=False)]}
        forms |= {name: right_ones(peer.contestants(workload), workload, expected) for name, peer in peers.items()}
        return {name: min(_mean_seconds(form, pace) for form in each) for name, each in forms.items()}


def _mean_seconds(contestant: Contestant, pace: Pace) -> float:
    """A median would leave out the stalls, which are the cost."""
    time.sleep(0.02)  # for the last contestant's threads to stop spinning
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < 2 * pace.rounds * pace.turn_seconds:
        contestant.call()
        calls += 1
    return elapsed / calls


@contextlib.contextmanager
def _busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()
