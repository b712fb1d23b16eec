"""The gradients of elementwise functions, views, products, reductions, norms and lookups, against PyTorch's."""

import math
import random

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support.gradients import check_gradients, normal, torch
from support.targets import strictly_on

import lanewise as lw
from lanewise.targets import native_targets

F = torch.nn.functional
BF16 = ml_dtypes.bfloat16
KINKS = np.array([-30, -6, -3, -1, -0.5, -0.0, 0, 0.5, 1, 2, 3, 6, 20, 21, 200, -200])

SAME_NAME = "abs neg sign floor ceil trunc round relu expm1 exp tanh erf sin cos sigmoid square".split()
FUNCTIONAL = "silu mish hardswish hardtanh relu6 leaky_relu elu celu selu gelu softplus logsigmoid softsign"
UNARY = {
    **{name: (getattr(lw, name), getattr(torch, name)) for name in SAME_NAME},
    **{name: (getattr(lw, name), getattr(F, name)) for name in FUNCTIONAL.split()},
    "hardsigmoid": (lw.hardsigmoid, lambda x: F.relu6(x + 3) / 6),  # PyTorch's own rounds the slope to float32
    "tanh gelu": (lambda x: lw.gelu(x, "tanh"), lambda x: F.gelu(x, approximate="tanh")),
    "sharp softplus": (lambda x: lw.softplus(x, 2, 4), lambda x: F.softplus(x, 2, 4)),
    "clip": (lambda x: lw.clip(x, -1, 2), lambda x: x.clamp(-1, 2)),
    "cube": (lambda x: x**3, lambda x: x**3),
}
OF_POSITIVE = {
    **{name: (getattr(lw, name), getattr(torch, name)) for name in "sqrt rsqrt log log1p reciprocal".split()},
    "power": (lambda x: x**2.5 + 3**x + x**0, lambda x: x**2.5 + 3**x + x**0),
}


on_each_family = pytest.mark.parametrize("name_of_target", [native_targets()[0].name, "neon", "rvv128"])


def drawn_shape(seed, *ranges):
    """For emulated targets, which can afford one example. Hypothesis's first is always the smallest."""
    return tuple(random.Random(f"{seed} {axis}").randint(*each) for axis, each in enumerate(ranges))


def each_on_its_own(functions, side):
    return lambda arrays: [functions[name][side](array) for name, array in arrays.items()]


def check_unary(functions, x):
    """All in one graph, since each call under qemu takes long."""
    arrays = {name: np.clip(x, -5, 3) if "exp" in name else x for name in functions}
    check_gradients(each_on_its_own(functions, 0), each_on_its_own(functions, 1), arrays)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementwise_functions_with_their_kinks(dtype):
    x = np.concatenate([KINKS, 3 * normal(101)]).astype(dtype)
    check_unary(UNARY, x)
    check_unary(OF_POSITIVE, np.clip(abs(x), 0.1, 5))


@pytest.mark.parametrize("foreign", ["neon", "rvv128"])
def test_elementwise_functions_on_other_targets(foreign):
    a, b = (3 * normal(*drawn_shape(foreign, (2, 5), (17, 70)), seed=seed) for seed in (0, 1))
    with strictly_on(foreign):
        check_unary(UNARY, a)
        check_unary(OF_POSITIVE, np.clip(abs(a), 0.1, 5))
        check_gradients(
            lambda *x: binaries(lw, *x), lambda *x: binaries(torch, *x), (a / 3).round(), (b[0] / 3).round()
        )


@pytest.mark.parametrize("name", ["gelu", "tanh gelu", "silu", "mish"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_slopes_reach_their_limits(name, dtype):
    x = np.array([-np.inf, -1e30, 1e30, np.inf, np.nan], dtype)
    (dx,) = lw.vjp(UNARY[name][0], x)[1](np.ones_like(x))
    np.testing.assert_allclose(dx, [0, 0, 1, 1, np.nan], rtol=2e-7, atol=1e-15)


def binaries(library, a, b):
    return [
        *(a + b, a - b, a * b, a / (b + 9), (abs(a) + 1) ** b, library.pow(abs(a), abs(b) + 1)),
        *(library.maximum(a, b), library.minimum(a, b), library.where(a < b, a, b * b)),
        *(library.clip(a, b), library.clip(a, None, b), library.clip(a, b - 1, b + 1)),
    ]


@settings(max_examples=4)
@given(hnp.mutually_broadcastable_shapes(num_shapes=2, min_dims=1, max_dims=3, min_side=1, max_side=19))
def test_binary_functions_broadcast_and_split_ties(shapes):
    a, b = (normal(*shape, seed=seed).round() for seed, shape in enumerate(shapes.input_shapes))
    check_gradients(lambda a, b: binaries(lw, a, b), lambda a, b: binaries(torch, a, b), a, b)


def test_what_where_leaves_out_gets_zero():
    x = np.float32([-4, 0, 4, 1000])
    (dx,) = lw.vjp(lambda x: lw.where(x > 0, lw.sqrt(x) + lw.log(x), 0) + lw.celu(x), x)[1](np.ones_like(x))
    np.testing.assert_allclose(dx, [math.exp(-4), 1, 1.5, 1.001 + 0.5 / math.sqrt(1000)], rtol=1e-6)


def test_bias_post_and_prelu():
    def ours(x, weight, bias, skip, slopes):
        return lw.linear(x, weight, bias, post=lambda y: lw.prelu(y + skip, slopes))

    def theirs(x, weight, bias, skip, slopes):
        return F.prelu(F.linear(x, weight, bias) + skip, slopes)

    check_gradients(ours, theirs, normal(2, 3, 7), normal(5, 7), normal(5), normal(3, 1), normal(3))


@pytest.mark.parametrize("source, result", [(np.float32, BF16), (BF16, np.float32), (np.float64, np.float32)])
def test_conversions(source, result):
    x = normal(3, 5, 2, 7, dtype=source)
    check_gradients(lambda x: lw.reorder(x, result, layout="nhwc", post=lw.tanh), torch.tanh, x)
    check_gradients(lambda x: lw.softmax(x, 1, dtype=result), lambda x: x.softmax(1), x)


@settings(max_examples=15)
@given(st.data())
def test_any_slices_add_up(data):
    shape = data.draw(hnp.array_shapes(min_dims=1, max_dims=3, max_side=7))
    indices = data.draw(st.lists(hnp.basic_indices(shape, allow_newaxis=True), min_size=1, max_size=3))
    places = np.arange(math.prod(shape)).reshape(shape)
    check_gradients(
        lambda x: [x[index] for index in indices],
        lambda x: [x.flatten()[torch.tensor(np.array(places[index]))] for index in indices],
        normal(*shape),
    )


def test_views_concat_and_shuffle():
    def ours(a, b):
        joined = lw.concat([a, np.broadcast_to(b, (2, 4, 5)), a[:, :0]], -2)
        return lw.channel_shuffle(joined, 2).transpose(2, 0, 1).reshape(10, 6), np.pad(b, 1)

    def theirs(a, b):
        joined = torch.cat([a, b.expand(2, 4, 5)], -2)
        return F.channel_shuffle(joined, 2).permute(2, 0, 1).reshape(10, 6), F.pad(b, (1, 1, 1, 1))

    check_gradients(ours, theirs, normal(2, 2, 5), normal(4, 1))


@pytest.mark.parametrize(
    "a, b",
    [
        *[((5,), (5,)), ((5,), (2, 5, 3)), ((2, 3, 5), (5,)), ((2, 3, 5), (5, 4)), ((3, 5), (2, 5, 4))],
        *[((2, 1, 3, 5), (4, 5, 2)), ((1, 3, 5), (1, 5, 2)), ((0, 5), (5, 2)), ((0, 2, 5), (5, 2)), ((3, 0), (0, 2))],
        ((600, 37), (37, 43)),
    ],
)
def test_matmul_broadcasts(a, b):
    check_gradients(lw.matmul, torch.matmul, normal(*a), normal(*b, seed=1))


@on_each_family
@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_drawn_products(name_of_target, dtype):
    batch, rows, depth, hidden, columns = drawn_shape(
        (name_of_target, dtype.__name__), (2, 3), (260, 300), *[(33, 70)] * 3
    )
    shapes = (batch, rows, depth), (hidden, depth), (hidden,), (batch, hidden, columns)
    with strictly_on(name_of_target):
        check_gradients(
            lambda x, weight, bias, b: lw.linear(x, weight, bias) @ b,
            lambda x, weight, bias, b: F.linear(x, weight, bias) @ b,
            *(normal(*shape, dtype=dtype) for shape in shapes),
        )


REDUCTIONS = {
    **{name: (name, 2, getattr(torch, name)) for name in ("sum", "mean")},
    "max": ("max", 2, torch.amax),
    "min": ("min", 2, torch.amin),
    "var": ("var", 2, lambda x, axes: x.var(axes, correction=0)),
    "prod": ("prod", 2, lambda x, axes: x.movedim(axes, tuple(range(len(axes)))).flatten(0, len(axes) - 1).prod(0)),
    **{
        f"norm {p}": ("norm", p, lambda x, axes, p=p: torch.linalg.vector_norm(x, p, axes))
        for p in (0, 0.5, 1, 2, 3, math.inf, -math.inf)
    },
}


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("axes", [(1,), (0, 2)])
def test_reductions_with_ties_and_zeros(name, axes):
    operation, p, theirs = REDUCTIONS[name]
    x = (3 * normal(3, 4, 5)).round() / 2
    x[:, 1], x[0, :, 0] = 0, 0
    check_gradients(lambda x: lw.reduce(x, operation, axes, p=p), lambda x: theirs(x, axes), x)


@on_each_family
def test_drawn_reductions(name_of_target):
    *shape, axis = drawn_shape(name_of_target, (2, 5), (2, 20), (17, 40), (0, 2))
    functions = {
        name: (lambda x, own=own, p=p: lw.reduce(x, own, axis, p=p), lambda x, theirs=theirs: theirs(x, (axis,)))
        for name, (own, p, theirs) in REDUCTIONS.items()
    }
    with strictly_on(name_of_target):
        check_unary(functions, normal(*shape))


def in_layout(array, is_channels_last):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1) if is_channels_last else array


def norm_cases(channels, width):
    """The two functions, and the shapes of their parameters."""
    groups = next(count for count in (4, 3, 2, 1) if channels % count == 0)
    mean, variance = normal(channels), abs(normal(channels, seed=1)) + 0.5
    running = torch.tensor(mean).double(), torch.tensor(variance).double()
    vectors, rows = [(channels,)] * 2, [(width,)] * 2
    return {
        "softmax": (lambda x: lw.softmax(x, 1), lambda x: x.softmax(1), []),
        "log_softmax": (lw.log_softmax, lambda x: x.log_softmax(-1), []),
        "max": (lambda x: x.max((0, 2)), lambda x: x.amax((0, 2)), []),
        "layer": (lw.layer_norm, lambda x, *affine: F.layer_norm(x, (width,), *affine), rows),
        "rms": (lambda x, w: lw.rms_norm(x, w, eps=1e-3), lambda x, w: F.rms_norm(x, (width,), w, 1e-3), rows[:1]),
        "group": (lambda x, *a: lw.group_norm(x, groups, *a), lambda x, *a: F.group_norm(x, groups, *a), vectors),
        "batch": (
            lambda x, *affine: lw.batch_norm(x, None, None, *affine, training=True),
            lambda x, *affine: F.batch_norm(x, None, None, *affine, training=True),
            vectors,
        ),
        "frozen batch": (
            lambda x, *affine: lw.batch_norm(x, mean, variance, *affine),
            lambda x, *affine: F.batch_norm(x, *running, *affine),
            vectors,
        ),
        "local": (lambda x: lw.local_response_norm(x, 4, 0.5), lambda x: F.local_response_norm(x, 4, 0.5), []),
    }


NORMS = list(norm_cases(1, 1))


def check_norm(name, shape, is_channels_last=False, dtype=np.float32, parameters=2, parameter_dtype=None, **options):
    ours, theirs, shapes = norm_cases(shape[1], shape[-1])[name]
    shapes = shapes[: max(parameters, name == "rms")]
    affine = [normal(*each, dtype=parameter_dtype or dtype, seed=seed) for seed, each in enumerate(shapes)]
    x = in_layout(normal(*shape, dtype=dtype), is_channels_last)
    return check_gradients(ours, theirs, x, *affine, least_scale=0.1, **options)


@pytest.mark.parametrize("name", NORMS)
@settings(max_examples=3)
@given(
    shape=st.tuples(st.integers(2, 5), st.integers(1, 40), st.integers(1, 6), st.integers(3, 40)),
    is_channels_last=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64, BF16]),
    parameters=st.integers(0, 2),
)
def test_norms(name, shape, is_channels_last, dtype, parameters):
    check_norm(name, shape, is_channels_last, dtype, parameters)


@pytest.mark.parametrize("foreign", ["neon", "rvv128"])
@pytest.mark.parametrize("place", range(len(NORMS)), ids=NORMS)
def test_norms_on_other_targets(place, foreign):
    shape, turn = drawn_shape((place, foreign), (2, 5), (2, 40), (1, 6), (3, 40)), place + (foreign == "neon")
    with strictly_on(foreign):
        check_norm(NORMS[place], shape, turn % 2, BF16 if turn % 3 == 0 else np.float32, jit=True)


@pytest.mark.parametrize(
    "name, shape, is_channels_last",
    [
        *[("batch", (40, 6, 7, 7), False), ("batch", (9, 20, 17, 15), True), ("batch", (3, 2, 130, 131), False)],
        *[("group", (2, 12, 40, 41), True), ("layer", (7, 43, 67), False), ("layer", (16, 8, 40), False)],
        *[("softmax", (2, 4500, 5), False), ("max", (70, 3, 9), False)],
    ],
)
def test_long_sums_have_the_same_bits_for_any_threads(name, shape, is_channels_last, set_threads):
    found = []
    for threads in (1, 3):
        set_threads(threads)
        found.append([each.tobytes() for each in check_norm(name, shape, is_channels_last)])
    assert found[0] == found[1]


@pytest.mark.parametrize("name", ["layer", "batch"])
def test_narrow_activations_with_float32_parameters(name):
    _, dweight, _ = check_norm(name, (4, 6, 3, 19), dtype=BF16, parameter_dtype=np.float32)
    assert (dweight != dweight.astype(BF16)).any()


@pytest.mark.parametrize("name", ["layer", "group", "batch"])
def test_a_large_offset_costs_no_accuracy(name):
    ours, theirs, shapes = norm_cases(8, 19)[name]
    check_gradients(ours, theirs, normal(3, 8, 19) + 40000, *(normal(*shape) for shape in shapes))


@pytest.mark.parametrize("name", [name for name in NORMS if name != "max"])
def test_an_empty_batch_gives_zeros(name):
    ours, _, shapes = norm_cases(4, 5)[name]
    y, pullback = lw.vjp(ours, normal(0, 4, 5), *(normal(*shape) for shape in shapes))
    dx, *others = pullback(y)
    assert dx.shape == (0, 4, 5)
    assert not any(each.any() for each in others)


def test_running_statistics_have_gradients_too():
    def theirs(x, mean, variance, weight):
        return (x - mean) / (variance + 1e-5).sqrt() * weight

    check_gradients(lw.batch_norm, theirs, normal(4, 3), normal(3), abs(normal(3, seed=1)), normal(3, seed=2))


def check_take(shape, index_shape, axis, dtype=np.float32):
    indices = np.random.default_rng(0).integers(-shape[axis], shape[axis], index_shape)
    return check_gradients(
        lambda x, indices: lw.take(x, indices, axis),
        lambda x, indices: x[(*[slice(None)] * axis, indices)],
        normal(*shape, dtype=dtype),
        indices,
    )[0]


@pytest.mark.parametrize(
    "shape, index_shape, axis, dtype",
    [((7, 3, 5), (2, 9), 1, BF16), ((5, 4), (0,), 0, np.float32), ((5, 4), (), 1, np.float64), ((6,), (20,), 0, BF16)],
)
def test_take(shape, index_shape, axis, dtype):
    check_take(shape, index_shape, axis, dtype)


def test_take_on_every_target(family_target):
    check_take((9, 37), (3, 5), 0)
    check_take((3, 21), (30,), 1)


def test_take_adds_in_one_order_for_any_threads(set_threads):
    found = []
    for threads in (1, 3):
        set_threads(threads)
        found.append(check_take((50, 130), (2000,), 0).tobytes())
    assert found[0] == found[1]
