"""The workloads, the error measure and the timing routine that the commands and benchmarks rest on."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy import inf, nan

from lanewise.cli import timing
from lanewise.cli.data import relative_error
from lanewise.cli.problem_strings import parse
from lanewise.cli.workloads import Workload


@pytest.mark.parametrize(
    ("result", "expected", "error"),
    [
        ([1.5, -4], [1, -4], 0.125),
        ([nan, -inf, 3], [nan, -inf, 2], 0.5),
        ([0, 0], [0, 0], 0),
        ([], [], 0),
        ([1], [0], inf),
        ([nan, 1], [1, 1], inf),
        ([1, 1], [nan, 1], inf),
        ([inf], [-inf], inf),
        ([1, 1], [1], inf),
    ],
)
def test_relative_error(result, expected, error):
    assert relative_error(np.array(result, np.float32), np.array(expected, np.float64)) == error


@pytest.mark.parametrize(
    ("result", "expected", "error"),
    [
        (np.array([1, 256], bfloat16), [1 + 2**-8, 257], 0),
        (np.array([1, 256], bfloat16), [1 + 2**-7, 256], 2**-16),
        (np.array([0], np.float16), [2**-25], 0),
        (np.array([2, 100], np.uint8), [2.5, 100], 0),
        (np.array([2, 100], np.uint8), [3, 100], 0.005),
    ],
)
def test_one_rounding_to_a_narrow_type_is_no_error(result, expected, error):
    assert relative_error(result, np.array(expected, np.float64)) == error


def test_layouts_differ_only_in_strides():
    problem = parse("conv", "ic3oc4ih5oh3kh3sh2ph0").problem
    first, last = Workload(problem, "nchw"), Workload(problem, "nhwc")
    np.testing.assert_array_equal(first.expected(), last.expected())
    assert first.arrays[0].flags.c_contiguous
    for image in (last.arrays[0], last.new_output()):
        assert image.transpose(0, 2, 3, 1).flags.c_contiguous and image.ctypes.data % 64 == 0


def test_timing_alternates_and_ignores_a_slow_spell(monkeypatch):
    now, calls = 0.0, []

    def contestant(name, seconds):
        def call():
            nonlocal now
            calls.append(name)
            now += seconds * (10 if len(calls) <= 4 else 1)

        return call

    monkeypatch.setattr(timing.time, "perf_counter", lambda: now)
    seconds = timing.time_alternately({"a": contestant("a", 1), "b": contestant("b", 2)}, rounds=3)
    assert seconds == {"a": 1, "b": 2}
    assert "".join(calls) == "ab" + "ab" + "ba" + "ab"
