"""The gradients of attention against PyTorch's in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from support import assembly
from support.arrays import dense, guarded
from support.attention_cases import by_token
from support.forms.sequence_gradients import FORMS
from support.gradients import assert_near, check_gradients, torch
from support.plans import plans_of, steps_of
from support.targets import strictly_on

import lanewise as lw
from lanewise.api.grad.attention import attention_backward
from lanewise.codegen.compiler import compile_assembly
from lanewise.kernels.attention_gradient import attend_back
from lanewise.kernels.recur_back import recur_back
from lanewise.targets import TARGETS

pytestmark = pytest.mark.usefixtures("nan_in_new_memory")

_BOUNDS = {np.float64: 1e-13, np.float32: 1e-5, np.float16: 1e-3, bfloat16: 1e-2}


def theirs(q, k, v, mask=None, is_causal=False, scale=None):
    if is_causal:
        is_earlier = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril()
        hidden = torch.tensor(False if mask is None or mask.dtype == torch.bool else -np.inf)
        mask = is_earlier if mask is None else torch.where(is_earlier, mask, hidden)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=q.ndim > 2)


def arrays(queries, keys, *, batch=2, heads=2, group=1, sizes=(19, 27), mask=None, dtype=np.float32, layout=dense):
    """dy, q, k, v and any mask, which hides the last third of the keys, and all from the first query."""
    rng, every = np.random.default_rng(0), heads * group
    shapes = (every, queries, sizes[1]), (every, queries, sizes[0]), (heads, keys, sizes[0]), (heads, keys, sizes[1])
    found = [guarded(layout(batch, *shape, dtype=dtype), rng.standard_normal((batch, *shape))) for shape in shapes]
    if mask is not None:
        added = rng.standard_normal(mask)
        added[added < -1] = added[..., mask[-1] - mask[-1] // 3 :] = -np.inf
        if added.size > mask[-1]:
            added.reshape(-1, mask[-1])[0] = -np.inf
        found.append(guarded(dense(*mask, dtype=dtype), added))
    return found


def expected(dy, *arguments, **options):
    floats = [torch.tensor(each.astype(np.float64), requires_grad=True) for each in arguments if each.dtype != bool]
    y = theirs(*floats, *map(torch.tensor, arguments[len(floats) :]), **options)
    gradients = torch.autograd.grad(y, floats, torch.tensor(dy.astype(np.float64)), materialize_grads=True)
    return [each.numpy() for each in gradients]


def check(dy, *arguments, **options):
    exact = expected(dy, *arguments, **options)
    found = attention_backward(dy, *arguments, mask_gradient=len(exact) > 3, **options)
    for name, gradient, wanted in zip("qkvm", found, exact, strict=False):
        assert gradient.dtype == dy.dtype
        assert_near(gradient, wanted, _BOUNDS[dy.dtype.type], name, least_scale=1)
    return found


@st.composite
def masked_calls(draw, dtype):
    queries, keys = draw(st.integers(65, 150)), draw(st.integers(2, 330))
    sizes = {name: draw(st.integers(1, 3)) for name in ("batch", "heads", "group")}
    mask = [draw(st.sampled_from([size, 1])) for size in (sizes["batch"], sizes["heads"] * sizes["group"])]
    return arrays(queries, keys, mask=(*mask, queries, keys), dtype=dtype, **sizes)


@settings(max_examples=15)
@given(masked_calls(np.float64))
def test_drawn_masks(call):
    check(*call, is_causal=True)


@pytest.mark.parametrize(
    ("target_name", "dtype"), [("neon", np.float32), ("rvv128", np.float32), ("rvv128", bfloat16), ("avx2", np.float16)]
)
@settings(max_examples=2)
@given(data=st.data())
def test_other_targets(target_name, dtype, data):
    with strictly_on(target_name):
        check(*data.draw(masked_calls(dtype)), is_causal=True)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
@settings(max_examples=6)
@given(queries=st.integers(49, 300), keys=st.integers(1, 300), group=st.integers(1, 3))
def test_drawn_lengths_in_the_layout_of_tokens(dtype, queries, keys, group):
    call = arrays(queries, keys, group=group, sizes=(64, 81), layout=by_token, dtype=dtype)
    for gradient in check(*call, scale=-0.1):
        assert gradient.transpose(0, 2, 1, 3).flags.c_contiguous


@pytest.mark.parametrize("mask", [(2, 1, 1, 100), (100,), (2, 70, 1)])
def test_a_mask_that_is_broadcast_sums_its_gradient(mask):
    check(*arrays(70, 100, mask=mask))


def test_one_query_and_keys_that_the_batch_shares():
    dy, q, k, v = arrays(1, 100, group=2)
    check(dy, q, k[:1], v[..., ::-1])
    check(dy[0, 0], q[0, 0], k[0, 0], v[0, 0])


@pytest.mark.parametrize(("queries", "keys", "sizes"), [(0, 3, (2, 2)), (3, 0, (2, 2)), (3, 3, (2, 0)), (3, 3, (0, 2))])
def test_empty_axes(queries, keys, sizes):
    call = arrays(queries, keys, sizes=sizes)
    dq, dk, dv = attention_backward(*call)
    assert [each.shape for each in (dq, dk, dv)] == [each.shape for each in call[1:]]
    assert not dq.any()
    assert not dk.any()
    assert_near(dv, np.broadcast_to(call[0].sum(2, keepdims=True) / max(keys, 1), dv.shape), 1e-6, "v")


def test_what_is_hidden_reaches_no_gradient():
    *call, added = arrays(70, 330, mask=(70, 330))
    mask = added > -np.inf
    clean = check(*call, mask)
    dy, q, k, v = call
    dy[:, :, 0] = k[:, :, 220:] = np.nan
    q[:, :, 0] = v[:, :, 220:] = np.inf
    for found, wanted in zip(attention_backward(*call, mask), clean, strict=True):
        assert_near(found, wanted, 1e-6, "hidden")
    q[0, 0, 5] = np.nan
    dq, dk, _ = attention_backward(*call, mask)
    np.testing.assert_array_equal(np.isnan(dk[0, 0]).any(1), mask[5])
    assert np.flatnonzero(np.isnan(dq).any(-1)).tolist() == [5]


def test_the_bits_do_not_depend_on_the_threads(set_threads):
    call, found = arrays(150, 100, batch=3, heads=1, group=2, mask=(150, 100), dtype=np.float64), []
    for threads in (1, 2, 5):
        set_threads(threads)
        gradients = attention_backward(*call, is_causal=True, mask_gradient=True)
        found.append(np.concatenate([each.ravel() for each in gradients]))
    np.testing.assert_array_equal(found[1:], found[:-1])


def test_memory_grows_with_the_length_and_not_its_square():
    def memory(length):
        x = np.zeros((1, 2, length, 64), np.float32)
        (plan,) = plans_of(lambda: attention_backward(x, x, x, x, is_causal=True), TARGETS["avx512"])
        return plan.workspace_bytes + plan.scratch_bytes

    assert memory(2**16) < 4.1 * memory(2**14)


def test_vjp_goes_through_heads_that_are_views():
    def attend(function, x, bias):
        q, k, v = (x[:, :, part].swapaxes(1, 2) for part in range(3))
        return function(q, k, v, bias, is_causal=True).swapaxes(1, 2)

    rng = np.random.default_rng(0)
    x, bias = rng.standard_normal((2, 9, 3, 2, 5)), rng.standard_normal((2, 9, 9))
    check_gradients(lambda *given: attend(lw.attention, *given), lambda *given: attend(theirs, *given), x, bias)


@pytest.mark.parametrize("target_name", ["avx512", "neon", "rvv128"])
@pytest.mark.parametrize("name", FORMS)
def test_the_products_stay_in_registers(name, target_name):
    sources = {step.source for step in steps_of(FORMS[name], TARGETS[target_name])}
    (source,) = (each for each in sources if each.generator in (attend_back, recur_back))
    subroutines = compile_assembly(source.trace()).partition(".Lfunc_end0:")[2]
    loops = [
        loop
        for loop in assembly.innermost_loops(assembly.lines_of(subroutines))
        if assembly.matching(assembly.VECTOR_MULTIPLY, loop)
    ]
    assert loops
    assert not any(assembly.matching(assembly.VECTOR_SPILL, loop) for loop in loops)


@pytest.mark.parametrize(
    ("error", "message", "change"),
    [
        (ValueError, "dy has shape", {"dy": np.zeros((2, 2, 3, 19))}),
        (TypeError, "dy is int32", {"dy": np.zeros((2, 2, 3, 27), np.int32)}),
        (ValueError, "each must be", {"q": 1.0}),
        (ValueError, "there is no mask", {"mask_gradient": True}),
        (TypeError, "mask is bool", {"mask": [True] * 4, "mask_gradient": True}),
    ],
)
def test_bad_arguments_are_named(error, message, change):
    with pytest.raises(error, match=message):
        attention_backward(**dict(zip(("dy", "q", "k", "v"), arrays(3, 4), strict=True)) | change)
