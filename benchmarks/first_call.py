"""Given DRIVER PROBLEM LAYOUT, prints how long two layers take to get ready in this fresh process.

The first is a small one that also pays for starting the runtime; the second is the one given.
"""

import json
import sys
import time

from lanewise.cli.problem_strings import parse
from lanewise.cli.workloads import Workload

_OPENING_LAYER = "pool", "mb1ic16_iw4096kw2sw2", "nhwc"


def _seconds_to_get_ready(driver: str, text: str, layout: str) -> float:
    """From making the layer to its first result, less the time of a later call."""
    workload = Workload(parse(driver, text).problem, layout)
    out = workload.new_output()
    start = time.perf_counter()
    call = workload.prepared_call(out)
    call()
    first_done = time.perf_counter()
    call()
    return (first_done - start) - (time.perf_counter() - first_done)


if __name__ == "__main__":
    print(json.dumps([_seconds_to_get_ready(*layer) for layer in (_OPENING_LAYER, sys.argv[1:])]))
