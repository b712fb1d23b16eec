"""The gradients of pools and of `interpolate`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import LAYOUTS, SIDES, arranged, channels_last, normal, positive, small_integers
from support.calls import assert_equal
from support.dtypes import bf16, f32, f64
from support.gradients import check_gradients, torch
from support.strategies import forms, image_sizes, images, one_of, pools
from support.targets import strictly_on
from support.window_gradients import assert_accurate, filled, tensor

import lanewise as lw
from lanewise import reference
from lanewise.api.grad import pooling as grad

F = torch.nn.functional
FUNCTIONS = ("max_pool", "interpolate", "avg_pool", "adaptive_avg_pool")
LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def theirs(function, x, **options):
    return getattr(F, function if function == "interpolate" else f"{function}{x.ndim - 2}d")(x, **options)


def ours(function, x, dy, size=None, output_size=None, **options):
    return getattr(grad, f"{function}_input")(x if function == "max_pool" else x.shape, dy, **options)


def check(function, x, form_of, side="end", **options):
    source = tensor(x)
    y = theirs(function, source, **options)
    dy = filled(form_of(tuple(y.shape))._replace(dtype=x.dtype.type), positive, 1, side)
    assert_accurate(ours(function, x, dy, **options), torch.autograd.grad(y, source, tensor(dy))[0].numpy())


@st.composite
def problems(draw, functions):
    """Those that PyTorch takes."""
    function, rank = draw(one_of(*functions)), draw(one_of(2, 1, 3))
    sizes = draw(image_sizes(rank))

    def each(*options):
        return tuple(draw(one_of(*options)) for _ in sizes)

    if function == "interpolate":
        options = {"mode": draw(one_of(LINEAR[rank], "nearest", "nearest-exact"))}
        if options["mode"] == LINEAR[rank]:
            options |= {"align_corners": draw(st.booleans()), "size": draw(image_sizes(rank))}
        else:  # PyTorch rounds positions in float32
            options["scale_factor"], sizes = each(2, 1, 0.5, 4), [size + 1 for size in sizes]
    elif function == "adaptive_avg_pool":
        options = {"output_size": each(2, 1, 3, 7)}
    else:
        kernel = each(3, 2, 1, 5)
        options = {"kernel_size": kernel, "stride": each(2, 1, 3), "ceil_mode": draw(st.booleans())}
        options["padding"] = tuple(draw(st.integers(0, size // 2)) for size in kernel)
        options |= {"dilation": each(1, 1, 2)} if function == "max_pool" else {"count_include_pad": draw(st.booleans())}
        sizes = [size + 2 * (taps - 1) for size, taps in zip(sizes, kernel, strict=True)]
    side, x = draw(one_of(*SIDES)), draw(images(sizes))._replace(dtype=draw(one_of(f32, f32, bf16, f64)))
    return function, x, side, options


def check_drawn(data, functions=FUNCTIONS):
    function, form, side, options = data.draw(problems(functions))
    check(function, filled(form, small_integers, 0, side), lambda shape: data.draw(forms(shape)), side, **options)


@given(st.data())
def test_drawn_problems(data):
    check_drawn(data)


@pytest.mark.parametrize("name", ["avx2", "neon", "rvv128"])
@pytest.mark.parametrize("function", FUNCTIONS)
@settings(max_examples=settings().max_examples // 10)
@given(st.data())
def test_drawn_problems_on_other_targets(name, function, data):
    with strictly_on(name):
        check_drawn(data, [function])


@settings(max_examples=settings().max_examples // 3)
@given(pools("max_pool") | pools("avg_pool"))
def test_any_padding_gives_the_adjoint(case):
    x = filled(case.inputs[0])
    y = getattr(reference, case.function)(x, **case.options)
    dy = normal(*y.shape, seed=1)
    terms = np.where(np.isfinite(y), y, 0) * dy
    assert abs((ours(case.function, x, dy, **case.options) * x).sum(dtype=f64) - terms.sum()) <= 1e-6 * abs(terms).sum()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("max_pool", {"kernel_size": 3, "stride": 2, "padding": 1}),
        ("adaptive_avg_pool", {"output_size": (33, 270)}),
        ("interpolate", {"size": (201, 77), "mode": "bilinear"}),
        ("interpolate", {"scale_factor": (0.125, 2), "mode": "nearest-exact"}),
    ],
    ids=str,
)
def test_images_of_several_boxes(function, options, layout):
    check(function, filled(layout(1, 19, 90, 131), small_integers), lambda shape: layout(*shape), **options)


@pytest.mark.parametrize(
    "options", [{"kernel_size": 3, "stride": 2, "padding": 1}, {"kernel_size": 4, "dilation": 2}], ids=str
)
def test_whole_vectors_of_channels_are_read_in_place(options):
    x = filled(channels_last(2, 192, 41, 39), small_integers)
    check("max_pool", x, lambda shape: channels_last(*shape), **options)


def test_nan_and_infinity_are_chosen_as_in_pytorch(family_target):
    x = np.random.default_rng(0).choice([np.nan, -np.inf, -np.inf, -np.inf, np.inf, 0.0, -0.0], (1, 19, 9, 9))
    x[:, :3] = -np.inf
    check(
        "max_pool", arranged(channels_last, x), lambda shape: channels_last(*shape), kernel_size=3, stride=2, padding=1
    )


def test_a_nan_in_the_gradient_reaches_only_the_winner():
    x, dy = np.arange(16, dtype=f32).reshape(1, 1, 4, 4), np.full((1, 1, 2, 2), np.nan, f32)
    assert_equal(np.isnan(grad.max_pool_input(x, dy, 2)), np.isin(x, [5, 7, 13, 15]))


def test_a_long_sum_of_equal_terms_stays_accurate():
    dy = np.broadcast_to(f32(0.1), (1, 2, 600, 600))
    assert_accurate(grad.interpolate_input((1, 2, 1, 1), dy), np.full((1, 2, 1, 1), 360_000 * f64(dy.flat[0])))


def test_vjp():
    def network(x):
        pooled = lw.avg_pool(lw.interpolate(lw.max_pool(x, 2), scale_factor=3, mode="bilinear"), 3, stride=2)
        return lw.adaptive_avg_pool(pooled, 1), lw.adaptive_avg_pool(pooled, 4), lw.avg_pool(x, x.shape[2:])

    def in_torch(x):
        pooled = F.avg_pool2d(F.interpolate(F.max_pool2d(x, 2), scale_factor=3, mode="bilinear"), 3, stride=2)
        return F.adaptive_avg_pool2d(pooled, 1), F.adaptive_avg_pool2d(pooled, 4), F.avg_pool2d(x, x.shape[2:])

    check_gradients(network, in_torch, normal(2, 5, 9, 12), jit=True)


def test_a_gradient_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"dy has shape .* \(1, 2, 3, 3\)"):
        grad.max_pool_input(normal(1, 2, 6, 6), normal(1, 2, 3, 4), 2)
    with pytest.raises(ValueError, match="dy has shape"):
        grad.interpolate_input((1, 2, 6, 6), normal(1, 3, 12, 12))
