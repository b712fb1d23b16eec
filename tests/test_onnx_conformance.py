"""A seeded slice of the onnx package's node tests. `make conformance` runs them all."""

import contextlib
import random

import pytest
from support.onnx_conformance import check, node_cases

from lanewise.onnx import UnsupportedModelError

SLICE = 120


def test_most_of_a_slice_passes_and_none_is_wrong():
    cases, passed = node_cases(), 0
    names = [name for name in sorted(cases) if "training_dropout" not in name]
    for name in random.Random(0).sample(names, SLICE):
        with contextlib.suppress(UnsupportedModelError):
            check(cases[name])
            passed += 1
    assert passed > 0.85 * SLICE


@pytest.mark.parametrize("name", ["test_logsoftmax_small_log_probability_float32_axis_1_expanded"])
def test_a_spelled_out_log_softmax_keeps_small_values(name):
    if name not in node_cases():
        pytest.skip("this onnx package is older than the case")
    check(node_cases()[name])
