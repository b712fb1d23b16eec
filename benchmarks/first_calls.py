"""Prints, as JSON, the seconds from making a layer to its first result, less a later call's time.

The overheads suite runs this in fresh processes: with an empty kernel cache, then with a full one.
"""

import json
import time

from lanewise.cli.problem_strings import parse
from lanewise.cli.workloads import Workload

# The weights are small, so that packing them hides nothing.
_LAYERS = {
    "first of the process": ("ip", "mb64ic128oc128", "nchw"),  # also pays for starting the runtime
    "Conv 1x1 nhwc": ("conv", "mb1ic64oc256_ih56kh1", "nhwc"),
    "Conv 1x1 nchw": ("conv", "mb1ic144oc24_ih56kh1", "nchw"),
    "Conv 3x3 nhwc": ("conv", "mb1ic128oc128_ih28kh3ph1", "nhwc"),
    "Conv 3x3 nchw": ("conv", "mb1ic64oc64_ih56kh3ph1", "nchw"),
    "Conv 7x7 stem nhwc": ("conv", "mb1ic3oc64_ih224kh7sh2ph3", "nhwc"),
    "Conv 7x7 stem nchw": ("conv", "mb1ic3oc64_ih224kh7sh2ph3", "nchw"),
    "Conv 3-D nhwc": ("conv", "mb1ic32oc32_id14kd3pd1", "nhwc"),
    "Conv depthwise nhwc": ("conv", "g144mb1ic144oc144_ih56kh3ph1", "nhwc"),
    "Conv depthwise nchw": ("conv", "g144mb1ic144oc144_ih56kh3ph1", "nchw"),
    "Linear, 1 row": ("ip", "mb1ic256oc1000", "nchw"),
    "Linear, 197 rows": ("ip", "mb197ic384oc384", "nchw"),
    "matmul": ("matmul", "12x197x64:12x64x197", "nchw"),
    "MaxPool nhwc": ("pool", "mb1ic64_ih112kh3sh2ph1", "nhwc"),
    "MaxPool nchw": ("pool", "mb1ic64_ih112kh3sh2ph1", "nchw"),
    "reorder": ("reorder", "1x256x56x56", "nchw"),
}


def _seconds_to_get_ready(driver: str, text: str, layout: str) -> float:
    workload = Workload(parse(driver, text).problem, layout)
    out = workload.new_output()
    start = time.perf_counter()
    call = workload.prepared_call(out)
    call()
    first_done = time.perf_counter()
    call()
    return (first_done - start) - (time.perf_counter() - first_done)


if __name__ == "__main__":
    print(json.dumps({name: _seconds_to_get_ready(*layer) for name, layer in _LAYERS.items()}))
