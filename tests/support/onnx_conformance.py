"""The onnx package's node tests. As a program, this runs all whose names hold one of its arguments."""

import collections
import functools
import sys
import warnings

import numpy as np
import onnx
from onnx.backend.test.case import node

from lanewise.onnx import Backend, UnsupportedModelError


@functools.cache
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in node.collect_testcases(None)}


def _value(given):
    if isinstance(given, onnx.TensorProto):
        return onnx.numpy_helper.to_array(given)
    return list(map(_value, given)) if isinstance(given, list) else given


def _compare(got, wanted, case):
    if isinstance(wanted, list | tuple):
        assert len(got) == len(wanted)
        for pair in zip(got, wanted, strict=True):
            _compare(*pair, case)
    elif wanted is None:
        assert got is None
    else:
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), f"{got.dtype}{got.shape}"
        if wanted.dtype.kind in "biuOU":
            np.testing.assert_array_equal(got, wanted)
        else:
            rtol = max(case.rtol, 2**-6 * (wanted.dtype.name == "bfloat16"))  # as in the package's own runner
            np.testing.assert_allclose(got.astype(np.float64), wanted.astype(np.float64), rtol, case.atol)


def check(case):
    model = Backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        _compare(model.run(_value(list(inputs))), _value(list(outputs)), case)


def main(parts):
    counts = collections.Counter()
    for name, case in sorted(node_cases().items()):
        if parts and not any(part in name for part in parts):
            continue
        try:
            check(case)
            counts["passed"] += 1
        except Exception as error:
            outcome = {UnsupportedModelError: "refused", AssertionError: "wrong"}.get(type(error), "failed")
            counts[outcome] += 1
            print(outcome, name, " ".join(str(error).split())[:300], flush=True)
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "refused", "failed", "wrong")))
    return bool(counts["wrong"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
