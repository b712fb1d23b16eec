"""Attention against the reference."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from support import assembly
from support.arrays import SIDES, is_dense_in, normal
from support.attention_cases import CASES, AttentionCall, by_token, case
from support.calls import assert_equal, assert_same_bits_on_any_threads, assert_within_bound, check_arrays
from support.plans import plans_of, steps_of
from support.strategies import broadcast_forms, forms, one_of, variations
from support.targets import strictly_on

import lanewise as lw
from lanewise.codegen.compiler import compile_assembly
from lanewise.reference.attention import attention as reference
from lanewise.targets import TARGETS, native_targets

TESTED_TARGETS = dict.fromkeys([*(target.name for target in native_targets()), "neon", "rvv128"])
in_both_forms = pytest.mark.parametrize("queries", [1, 70])


def check(call):
    for side in SIDES:
        check_arrays(call, call.arrays(normal, side), exact=False)


@pytest.mark.parametrize("machine", TESTED_TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_every_form_matches_the_reference(name, machine):
    call = CASES[name]
    with strictly_on(machine):
        check(call)
        arrays = call.arrays()
        _, k, v, *_ = arrays.inputs
        middle = k.shape[2] // 2
        k[0, 0, middle, 3], v[1, 0, 1, 0], v[1, 0, middle, 1], v[:, :, -1] = np.nan, np.inf, np.nan, -np.inf
        check_arrays(call, arrays, exact=False)


@pytest.mark.parametrize("dtype", [np.float64, np.float16, bfloat16])
@pytest.mark.parametrize("name", ["panels, padding mask and far-apart values", "rows, causal and masked"])
def test_other_types(name, dtype):
    check(CASES[name].typed(dtype))


@pytest.mark.parametrize("name", CASES)
def test_the_bits_do_not_depend_on_the_threads(name, set_threads):
    assert_same_bits_on_any_threads(CASES[name], set_threads)


@st.composite
def calls(draw):
    batch, heads, group = draw(one_of((2,), (), (2, 1, 3))), draw(one_of(1, 2)), draw(one_of(1, 3))
    queries, keys = draw(one_of(1, 3, 13, 64)), draw(one_of(1, 7, 130, 0))
    size, value_size = draw(one_of(16, 5, 0)), draw(one_of(16, 1))
    shared = tuple(draw(one_of(length, 1)) for length in batch)
    shapes = [(*batch, heads * group, queries, size), (*shared, heads, keys, size), (*batch, heads, keys, value_size)]
    inputs = [draw(forms(shape)) for shape in shapes]
    if dtype := draw(one_of(None, np.bool_, np.float32)):
        inputs.append(draw(broadcast_forms((*shapes[0][:-1], keys)))._replace(dtype=dtype))
    return draw(variations(AttentionCall("attention", tuple(inputs), {"is_causal": draw(st.booleans())})))


@settings(max_examples=settings().max_examples * 2 // 3)
@given(calls())
def test_random_calls_match_the_reference(call):
    check(call)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [6.5, 6.5]),
        ({"is_causal": True}, [1, 3]),
        ({"mask": [[True, False, True], [False, False, False]]}, [7.75, 0]),
        ({"mask": np.log([4, 1, 1])}, [42 / 9, 42 / 9]),
        ({"scale": 0}, [5, 5]),
    ],
    ids=str,
)
def test_by_hand(options, expected):
    q, k, v = np.ones((2, 1)), np.log([[1], [2], [3]]), np.array([[1.0], [4], [10]])
    for function in (lw.attention, reference):
        np.testing.assert_allclose(function(q, k, v, **options)[:, 0], expected, rtol=1e-14)


@in_both_forms
@pytest.mark.parametrize("is_additive", [False, True])
def test_what_a_mask_hides_changes_nothing(queries, is_additive):
    q, k, v = normal(2, queries, 16), normal(2, 300, 16), normal(2, 300, 16, seed=1)
    expected, seen = reference(q, k[:, :111], v[:, :111]), np.arange(300) < 111
    k[:, 111:], v[:, 111::2], v[:, 112::2] = np.nan, np.nan, np.inf
    mask = np.where(seen, 0, -np.inf).astype(np.float32) if is_additive else seen
    assert_within_bound(lw.attention(q, k, v, mask), expected)
    assert_equal(lw.attention(q, k, v, np.zeros(300, bool)), np.zeros_like(q))


@in_both_forms
def test_the_lowest_float_in_a_mask_is_a_number_like_any_other(queries):
    q, k, v = normal(2, queries, 16), normal(2, 300, 16), normal(2, 300, 16, seed=1)
    y = lw.attention(q, k, v, np.full(300, np.finfo(np.float32).min))
    assert_within_bound(y, np.broadcast_to(v.mean(1, np.float64, keepdims=True), y.shape))


@in_both_forms
def test_scores_far_past_the_range_of_exp(queries):
    k, v = np.zeros((1500, 16), np.float32), normal(1500, 16)
    k[:, 0] = 1000 * (np.arange(1500) % 1111) - 2e6
    assert_equal(lw.attention(np.ones((queries, 16), np.float32), k, v), np.tile(v[1110], (queries, 1)))


@in_both_forms
def test_many_keys_stay_accurate(queries):
    q, k, v = normal(queries, 16), normal(100_000, 16), 1 + normal(100_000, 16, seed=1)
    assert_within_bound(lw.attention(q, k, v), reference(q, k, v))


def test_the_result_is_laid_out_as_the_queries():
    call = case(3, 70, 9, 16, layout=by_token)
    assert is_dense_in(call.run(call.arrays()), (0, 2, 1, 3))


@pytest.mark.parametrize("is_decoding", [False, True])
def test_length_changes_neither_the_code_nor_the_working_memory(is_decoding):
    short, long = (
        plans_of(case(2, 1 if is_decoding else n, n, 64, layout=by_token).run_on_zeros, TARGETS["avx512"])[0]
        for n in (2**14, 2**20)
    )
    assert [step.source for step in short.steps] == [step.source for step in long.steps]
    assert (short.scratch_bytes, short.workspace_bytes) == (long.scratch_bytes, long.workspace_bytes)


@pytest.mark.parametrize("machine", ["avx512", "avx2", "neon", "rvv128"])
@pytest.mark.parametrize("name", ["panels", "rows, grouped and masked"])
def test_tiles_stay_in_registers(name, machine):
    step, exp_shift = steps_of(CASES[name].run_on_zeros, TARGETS[machine])[0], re.compile(r"^(vpslld|shl\s+v|vsll\.)")
    loops = assembly.innermost_loops(assembly.lines_of(compile_assembly(step.source.trace())))
    products = [loop for loop in loops if assembly.matching(assembly.VECTOR_MULTIPLY, loop)]
    tiles = [loop for loop in products if not assembly.matching(exp_shift, loop)]
    assert len(tiles) >= 2
    assert not [line for loop in tiles for line in assembly.matching(assembly.VECTOR_SPILL, loop)]


_Q, _K = normal(2, 4, 3, 8), normal(2, 2, 5, 8)


@pytest.mark.parametrize(
    ("error", "message", "arrays", "options"),
    [
        (ValueError, r"\[batch, heads, length, size\]", (_Q, _K[0], _K[0]), {}),
        (ValueError, "same size", (_Q, _K[..., :4], _K), {}),
        (ValueError, "same heads and length", (_Q, _K, _K[:, :, :4]), {}),
        (ValueError, "2 heads of k must divide the 3", (_Q[:, :3], _K, _K), {}),
        (ValueError, "batch axes", (_Q, _K, normal(3, 2, 5, 8)), {}),
        (ValueError, r"mask has shape \(5, 3\)", (_Q, _K, _K, np.ones((5, 3), bool)), {}),
        (ValueError, "mask cannot be read", (_Q, _K, _K, [[True], [True, False]]), {}),
        (TypeError, "mask is uint8", (_Q, _K, _K, np.ones(5, np.uint8)), {}),
        (TypeError, "v is int32", (_Q, _K, _K.astype(np.int32)), {}),
        (ValueError, "scale is inf", (_Q, _K, _K), {"scale": np.inf}),
        (TypeError, "scale must be", (_Q, _K, _K), {"scale": "1"}),
        (TypeError, "is_causal must be", (_Q, _K, _K), {"is_causal": "yes"}),
    ],
)
def test_bad_arguments_are_named(error, message, arrays, options):
    with pytest.raises(error, match=message):
        lw.attention(*arrays, **options)
