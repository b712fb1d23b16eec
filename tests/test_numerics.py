"""The numerical rules, on every kernel form."""

import ctypes
import ctypes.util
import platform

import numpy as np
import pytest
from support.arrays import LAYOUTS, arranged, dense, positive
from support.calls import assert_equal, assert_same_bits_on_any_threads, call, check, check_arrays
from support.cases import CASES, conv, linear
from support.targets import FAMILY_TARGETS, USUAL_TARGETS, pairings

import lanewise as lw
from lanewise import reference
from lanewise.targets import host_target

FLOAT32_CASES = [name for name, case in CASES.items() if case.inputs[0].dtype is np.float32]
SUBNORMAL = np.float32(2**-140)
_OWN_TARGET = host_target().name
_OTHER_TARGETS = [name for name in FAMILY_TARGETS if name != _OWN_TARGET]


def sampled(cases, turn):
    """Each case runs on this CPU's target and on one other, which changes with the turn."""
    turn %= len(_OTHER_TARGETS)
    pairs = pairings(cases, [_OWN_TARGET], _OTHER_TARGETS[turn:] + _OTHER_TARGETS[:turn])
    return pytest.mark.parametrize(("name", "target"), pairs, indirect=["target"])


@pytest.mark.parametrize(
    ("name", "target"), pairings(CASES, USUAL_TARGETS, ["rvv512", "rvv1024", "rv64"]), indirect=["target"]
)
def test_matches_the_reference(target, name):
    check(CASES[name])


@sampled(CASES, 0)
def test_the_bits_do_not_depend_on_the_threads(target, name, set_threads):
    assert_same_bits_on_any_threads(CASES[name], set_threads)


@sampled(FLOAT32_CASES, 1)
def test_a_special_value_reaches_only_the_outputs_that_depend_on_it(target, name):
    case = CASES[name]
    for which in range(min(2, len(case.inputs))):
        # Tails and padding meet the first and last elements, and tasks meet in the middle.
        for share, value in ((0, np.inf), (0.5, np.nan), (1, -np.inf)):
            arrays = case.arrays()
            spoilt = arrays.inputs[which]
            spoilt[tuple(int(share * (size - 1)) for size in spoilt.shape)] = value
            check_arrays(case, arrays)


@sampled(FLOAT32_CASES, 2)
def test_a_huge_value_leaves_the_other_outputs_exact(target, name):
    case = CASES[name]
    arrays = case.arrays()
    before, x = case.run(arrays).copy(), arrays.inputs[0]
    middle = tuple(size // 2 for size in x.shape)
    x[middle] = np.nan
    is_independent = ~np.isnan(case.expected(arrays))
    x[middle] = 1e30
    assert_equal(case.run(arrays)[is_independent], before[is_independent])


@sampled(FLOAT32_CASES, 3)
def test_subnormals_survive(target, name):
    case = CASES[name]
    arrays = case.arrays()
    for summand in (arrays.inputs[0], *arrays.inputs[2:], *([arrays.skip] if case.skip else [])):
        summand *= SUBNORMAL
    expected, last_place = case.expected(arrays), np.finfo(np.float32).smallest_subnormal
    assert np.abs(expected).max() > 8 * last_place
    assert np.abs(case.run(arrays) - expected).max() <= (last_place if "avg" in case.function else 0)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("channels", "groups"), [(18, 1), (2, 1), (18, 18), (18, 9)])
def test_an_infinite_weight_on_a_padding_tap_adds_nothing(family_target, layout, stride, channels, groups):
    x = arranged(layout, np.ones((1, channels, 5, 37)))
    weight = np.ones((channels, channels // groups, 3, 3), np.float32)
    weight[:, :, 0, 0] = np.inf
    options = {"padding": 1, "stride": stride, "groups": groups}
    for y in (lw.conv(x, weight, **options), lw.Conv(weight, **options)(x)):
        assert np.isfinite(y[:, :, 0]).all() and np.isfinite(y[..., 0]).all()
        assert_equal(y, reference.conv(x, weight, **options))


def equal_terms(*shape, seed):
    """Each addition rounds the same way as the last, so the error grows with the length and not its root."""
    return np.full(shape, (0.1, 1.0, 0.0)[min(seed, 2)], np.float32)


LONG_SUMS = {
    "dot product": lambda n: call("matmul", dense(n), dense(n)),
    "matmul": lambda n: call("matmul", dense(3, n), dense(n, 32)),
    "linear layer": lambda n: linear(3, n, 32, as_layer=True),
    "conv over many channels": lambda n: conv(LAYOUTS[1](1, n // 4, 5), 32, 4),
    "conv with a long kernel": lambda n: conv(dense(1, 1, n + 2), 32, n),
    "depthwise, channels first": lambda n: conv(dense(1, 3, n + 31), 3, n, groups=3),
    "depthwise, channels last": lambda n: conv(LAYOUTS[1](1, 3, n + 3), 3, n, groups=3),
    "mean, channels first": lambda n: call("avg_pool", dense(1, 3, n + 31), kernel_size=n, stride=1),
    "mean, channels last": lambda n: call("avg_pool", LAYOUTS[1](1, 3, n + 3), kernel_size=n, stride=1),
    "global mean": lambda n: call("adaptive_avg_pool", dense(1, 3, n), output_size=1),
    "adaptive mean": lambda n: call("adaptive_avg_pool", LAYOUTS[1](1, 3, 2 * n + 1), output_size=2),
}


@pytest.mark.parametrize("values", [equal_terms, positive])
@sampled(LONG_SUMS, 0)
def test_long_sums_keep_the_bound(target, name, values):
    for length in (256, 1200, 16_000, 100_000):
        case = LONG_SUMS[name](length)
        check_arrays(case, case.arrays(values), exact=False)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the rounding mode's number is x86's")
def test_the_callers_rounding_mode_is_kept_and_shared_with_the_workers(set_threads):
    libm, to_nearest, upward = ctypes.CDLL(ctypes.util.find_library("m")), 0, 0x800
    case = CASES["conv: packed weights"]
    assert_same_bits_on_any_threads(case, set_threads)  # the workers start in the usual mode
    libm.fesetround(upward)
    try:
        assert_same_bits_on_any_threads(case, set_threads)
        assert np.float32(1) + np.float32(1e-10) > 1
    finally:
        libm.fesetround(to_nearest)
    assert_same_bits_on_any_threads(case, set_threads)
    assert np.float32(1) + np.float32(1e-10) == 1
