"""A short tour of the operators on this CPU's own target, which may use extensions that no named target does."""

import pytest
from support.calls import assert_same_bits_on_any_threads, check
from support.cases import CASES

pytestmark = pytest.mark.quick

TOUR = [
    "conv: packed weights",
    "conv: transposed result",
    "conv: 1x1 channels first",
    "conv: 1x1 channels last",
    "conv: groups in 3-D",
    "conv: depthwise over channels",
    "conv: depthwise over the width",
    "product: packed weights",
    "product: one row, packed",
    "product: dot tiles",
    "product: in place with a tail",
    "product: broadcast batch",
    "pool: max, channels first",
    "pool: max, channels last",
    "pool: mean, channels first",
    "pool: global mean, channels first",
    "pool: adaptive, channels last",
    "reorder: rows",
    "reorder: transpose",
    "reorder: interleave",
    "reorder: split of 1 byte",
]


@pytest.mark.parametrize("name", TOUR)
def test_matches_the_reference(name):
    check(CASES[name])


@pytest.mark.parametrize("name", ["conv: packed weights", "pool: mean, channels first"])
def test_the_bits_do_not_depend_on_the_threads(name, set_threads):
    assert_same_bits_on_any_threads(CASES[name], set_threads)
