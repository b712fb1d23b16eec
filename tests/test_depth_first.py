"""Chains of calls that run in bands give the very bits that they give whole."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.graphs import assert_same_as_eager, in_small_bands, normal

import lanewise as lw
from lanewise.api.settings import threads
from lanewise.graph.passes import banding


@pytest.fixture(scope="module")
def small_bands():
    with in_small_bands():
        yield


def pixels(images, channels, height, width):
    return normal(images, height, width, channels).transpose(0, 3, 1, 2)


def bottleneck(x, stride=1, dilation=1, padding=1):
    wide = lw.clip(lw.conv(x, normal(48, 16, 1, 1), normal(48)), 0, 6)
    wide = lw.relu(lw.conv(wide, normal(48, 1, 3, 3), stride=stride, dilation=dilation, padding=padding, groups=48))
    y = lw.conv(wide, normal(16, 48, 1, 1))
    return y + x if y.shape == x.shape else y


def gated(x):
    hidden = lw.silu(lw.linear(x, normal(64, 16))) * lw.linear(x, normal(64, 16, seed=1))
    return lw.linear(hidden, normal(16, 64)) + x * normal(x.shape[-2], 1)


def chains_of(function, x):
    """Their lengths. The result is checked as well."""
    assert_same_as_eager(function, x)
    jitted = lw.jit(function)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(banding, "_LONGEST_CHAIN", 1)
        whole = lw.jit(function)(x)
    np.testing.assert_equal(jitted(x), whole)
    return [int(length) for length in re.findall(r"next (\d+) calls run depth first", jitted.explain(x))]


def test_a_block_of_mobilenet_runs_in_bands_that_need_no_arena():
    x = pixels(1, 16, 96, 96)
    with threads(2):
        assert chains_of(bottleneck, x) == [3] and "arena: 0 bytes" in lw.jit(bottleneck).explain(x)
        (step,) = lw.jit(bottleneck).profile(x, repeats=1)
    assert step.multiply_adds == 96 * 96 * 48 * (16 + 9 + 16) and step.seconds > 0 and step.name.count("|") == 2


def test_bands_are_not_used_where_threads_would_stand_idle():
    with threads(64):
        assert "depth first" not in lw.jit(bottleneck).explain(pixels(1, 16, 28, 28))


def test_on_every_family_of_targets(small_bands, family_target):
    assert chains_of(bottleneck, pixels(1, 16, 12, 9)) == [3]


@pytest.mark.parametrize("shape", [(100, 16), (3, 50, 16)])
def test_gated_perceptron(small_bands, shape):
    assert chains_of(gated, normal(*shape)) == [3]


@settings(max_examples=12)
@given(st.integers(1, 5), st.integers(8, 30), st.sampled_from([(1, 1, 1), (2, 1, "same"), (1, 2, ((0, 3), (2, 2)))]))
def test_any_cut(small_bands, images, height, window):
    chains_of(lambda x: bottleneck(x, *window), pixels(images, 16, height, 16))


def test_what_is_needed_whole_ends_a_chain(small_bands):
    def also_returned(x):
        hidden = lw.linear(x, normal(16, 16))
        return lw.linear(hidden, normal(16, 16)), hidden

    def reversed_rows(x):
        return lw.linear(lw.linear(x, normal(16, 16))[::-1], normal(16, 16))

    def broadcast(x):
        return lw.linear(x[:, :1], normal(16, 16)) + lw.linear(x, normal(16, 16, seed=1)) * 2

    for function, shape in ((also_returned, (600, 16)), (reversed_rows, (600, 16)), (broadcast, (1, 600, 16))):
        assert chains_of(function, normal(*shape)) == []


def test_a_transposed_convolution_is_no_link(small_bands):
    def upwards(x):
        return lw.conv_transpose(lw.conv(x, normal(16, 16, 1, 1)), normal(16, 16, 2, 2), stride=2)

    assert chains_of(upwards, pixels(1, 16, 24, 24)) == []
