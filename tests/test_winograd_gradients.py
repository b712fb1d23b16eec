"""Weight gradients by Winograd's filters, and the order of the long sums in any weight gradient."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.arrays import LAYOUTS, dense, normal
from support.dtypes import bf16, f32
from support.plans import steps_of
from support.targets import machine_named, strictly_on
from support.window_gradients import assert_accurate, check_conv_gradients, exact_conv_gradients, result_shape

from lanewise.api.grad.convolution import conv_weight
from lanewise.kernels.winograd_correlate import winograd_correlate
from lanewise.targets import native_targets

HOST = native_targets()[0].name
WINDOWS = [(3, 1, 1), (3, 2, 1), (3, 1, 2), (5, 1, 1), (1, 1, 1), (7, 2, 1)]


@contextmanager
def whenever_possible():
    with mock.patch("lanewise.primitives.correlation._LEAST_GAIN", 0):
        yield


def is_transformed(name, x, weight, dy, **options):
    steps = steps_of(lambda: conv_weight(np.zeros(x, f32), weight, np.zeros(dy, f32), **options), machine_named(name))
    return any(step.source.generator is winograd_correlate for step in steps)


@pytest.mark.parametrize("name", [HOST, "neon", "rvv128"])
@settings(max_examples=settings().max_examples // 10)
@given(data=st.data())
def test_any_weight_gradient(name, data):
    rank, groups = data.draw(st.sampled_from([2, 1, 3])), data.draw(st.sampled_from([1, 2]))
    kernel, stride, dilation = zip(*(data.draw(st.sampled_from(WINDOWS)) for _ in range(rank)), strict=True)
    reaches = [(k - 1) * d for k, d in zip(kernel, dilation, strict=True)]
    sizes = [reach + 2 + data.draw(st.integers(0, (90, 19, 4)[rank - 1])) for reach in reaches]
    padding = tuple((data.draw(st.integers(0, reach)), data.draw(st.integers(-1, reach))) for reach in reaches)
    rows, columns = data.draw(st.sampled_from([(19, 37), (8, 16), (70, 9)]))
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    x, weight = (3, groups * rows, *sizes), (groups * columns, rows, *kernel)
    shapes, dtype = (x, weight, result_shape(x, weight, **options)), data.draw(st.sampled_from([f32, bf16]))
    forms = [data.draw(st.sampled_from(LAYOUTS))(*shape)._replace(dtype=dtype) for shape in shapes]
    with whenever_possible():
        assume(is_transformed(name, *shapes, **options))
        with strictly_on(name):
            check_conv_gradients(*forms, side=data.draw(st.sampled_from(["end", "start"])), of_input=False, **options)


@pytest.mark.parametrize("outlier", [np.nan, np.inf, 1e9])
def test_an_outlier_in_a_corner_changes_only_the_taps_that_meet_it(outlier):
    x, weight, dy = normal(2, 19, 13, 18), normal(37, 19, 3, 3), normal(2, 37, 13, 18)
    _, exact = exact_conv_gradients(x, weight, dy, padding=1)
    x[1, 4, 0, 0] = outlier
    with whenever_possible():
        assert is_transformed(HOST, x.shape, weight.shape, dy.shape, padding=1)
        found = conv_weight(x, weight.shape, dy, padding=1)
    assert not (abs(found[:, 4, :2, :2]) < 1e4).any()
    found[:, 4, :2, :2] = exact[:, 4, :2, :2]
    assert_accurate(found, exact)


@pytest.mark.parametrize(
    ("x", "weight", "groups"),
    [((9, 64, 30, 30), (80, 64, 3, 3), 1), ((9, 70, 30, 30), (80, 70, 1, 1), 1), ((9, 40, 30, 30), (40, 1, 3, 3), 40)],
)
def test_long_sums_have_the_same_bits_for_any_threads(x, weight, groups, set_threads):
    dy = result_shape(x, weight)
    check_conv_gradients(dense(*x), dense(*weight), dense(*dy), of_input=False, groups=groups)
    found = set()
    for threads in (1, 2, 7):
        set_threads(threads)
        found.add(conv_weight(normal(*x), weight, normal(*dy), groups=groups).tobytes())
    assert len(found) == 1
