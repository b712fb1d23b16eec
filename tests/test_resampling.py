"""Transposed convolution, interpolation, concatenation and channel shuffles, against the reference."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from support.arrays import LAYOUTS, arranged, channels_last, dense, guarded, is_dense_in, normal, small_integers
from support.calls import assert_equal, assert_same_bits_on_any_threads, assert_within_bound, check, check_arrays
from support.plans import steps_of
from support.resampling_cases import INTERPOLATIONS, TRANSPOSED, call, deconv
from support.strategies import CHANNELS, forms, image_sizes, images, one_of, variations
from support.targets import strictly_on

import lanewise as lw
from lanewise.reference import resampling as reference
from lanewise.targets import TARGETS, native_targets

CASES = TRANSPOSED | INTERPOLATIONS
TESTED_TARGETS = dict.fromkeys([*(target.name for target in native_targets()), "neon", "rvv128"])


def check_case(case):
    if case.function == "conv_transpose":
        return check(case)
    for side in ("start", "end"):
        check_arrays(
            case, case.arrays(normal, side), exact="linear" not in case.options.get("mode", "") and not case.skip
        )


@pytest.mark.parametrize("machine", TESTED_TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_every_form_matches_the_reference(name, machine):
    with strictly_on(machine):
        check_case(CASES[name])


@pytest.mark.parametrize("dtype", [np.float64, np.float16, bfloat16])
@pytest.mark.parametrize(
    "name", ["by phases", "depthwise", "overlap and add", "permuted from a short row", "permuted", "gathered"]
)
def test_other_types(name, dtype):
    check_case(CASES[name].typed(dtype))


@pytest.mark.parametrize("name", CASES)
def test_the_bits_do_not_depend_on_the_threads(name, set_threads):
    assert_same_bits_on_any_threads(CASES[name], set_threads)


@pytest.mark.parametrize("name", CASES)
def test_nan_and_infinity_reach_only_outputs_that_depend_on_them(name):
    arrays = CASES[name].arrays()
    for array, special in zip(arrays.inputs, (np.nan, np.inf), strict=False):
        array[(0,) * array.ndim] = array[tuple(size // 2 for size in array.shape)] = special
    check_arrays(CASES[name], arrays, exact=False)


@st.composite
def transposed_convolutions(draw):
    (groups, group_in, group_out), rank = draw(st.one_of(*CHANNELS.values())), draw(one_of(2, 1, 3))
    kernel, stride, dilation = (draw(st.tuples(*[st.integers(1, most)] * rank)) for most in (5, 4, 3))
    sizes = [size // 2 + 1 for size in draw(image_sizes(rank))]
    wholes = [(n - 1) * s + (k - 1) * d + 1 for n, k, s, d in zip(sizes, kernel, stride, dilation, strict=True)]
    sides = [st.integers(-3, min(3, (whole - 1) // 2)) for whole in wholes]
    case = call(
        "conv_transpose",
        draw(forms((draw(one_of(1, 2)), groups * group_in, *sizes))),
        draw(forms((groups * group_in, group_out, *kernel))),
        stride=stride,
        dilation=dilation,
        groups=groups,
        padding=draw(st.just("same") | st.tuples(*(st.tuples(side, side) for side in sides))),
        output_padding=[draw(st.integers(0, max(pair) - 1)) for pair in zip(stride, dilation, strict=True)],
    )
    return draw(variations(case))._replace(as_layer=draw(st.booleans()))


@st.composite
def interpolations(draw):
    rank = draw(one_of(2, 1, 3))
    sizes, mode = draw(image_sizes(rank)), draw(one_of("linear", "nearest", "nearest-exact"))
    factors = [one_of(2, 1, 1.1, 3.7, *[1 / 3] * (size > 2)) for size in sizes]
    options = draw(
        st.fixed_dictionaries({"size": image_sizes(rank)})
        | st.fixed_dictionaries({"scale_factor": st.tuples(*factors), "recompute_scale_factor": st.booleans()})
    )
    align_corners = mode == "linear" and draw(st.booleans())
    return draw(variations(call("interpolate", draw(images(sizes)), mode=mode, align_corners=align_corners, **options)))


@pytest.mark.parametrize("calls", [transposed_convolutions, interpolations])
@given(data=st.data())
def test_random_calls_match_the_reference(calls, data):
    check_case(data.draw(calls()))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 12, 23, 30]),
        ({"stride": 3}, [1, 10, 0, 2, 20, 0, 3, 30]),
        ({"stride": 2, "dilation": 2}, [1, 0, 12, 0, 23, 0, 30]),
        ({"stride": 2, "dilation": 3, "padding": 1, "output_padding": 2}, [0, 2, 10, 3, 20, 0, 30, 0]),
        ({"stride": 3, "padding": "same"}, [1, 10, 0, 2, 20, 0, 3, 30, 0]),
    ],
    ids=str,
)
def test_transposed_convolution_by_hand(options, expected):
    for function in (lw.conv_transpose, reference.conv_transpose):
        assert_equal(function([[[1, 2, 3]]], [[[1, 10]]], **options), [[expected]])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"size": 4}, [0, 0, 12, 24]),
        ({"size": 4, "mode": "nearest-exact"}, [0, 12, 12, 24]),
        ({"size": 4, "mode": "linear"}, [0, 7.5, 16.5, 24]),
        ({"size": 4, "mode": "linear", "align_corners": True}, [0, 8, 16, 24]),
        ({"scale_factor": 1.5, "mode": "linear"}, [0, 6, 14, 22]),
        ({"scale_factor": 1.5, "mode": "linear", "recompute_scale_factor": True}, [0, 7.5, 16.5, 24]),
    ],
    ids=str,
)
def test_interpolation_by_hand(options, expected):
    for function in (lw.interpolate, reference.interpolate):
        np.testing.assert_allclose(function([[[0, 12, 24]]], **options), [[expected]], rtol=1e-14)


def test_an_output_that_lies_on_an_infinite_input_is_infinite():
    y = lw.interpolate([[[np.inf, 1, 3, np.nan]]], 7, mode="linear", align_corners=True)
    assert_equal(y, [[[np.inf, np.inf, 1, 2, 3, np.nan, np.nan]]])


def test_integer_images_are_rounded():
    y = lw.interpolate(np.array([[[0, 255]]], np.uint8), 4, mode="linear")
    assert y.dtype == np.uint8
    assert_equal(y, [[[0, 64, 191, 255]]])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_large_stride_takes_one_step_and_no_copy_of_the_result(layout):
    case = deconv(layout(1, 19, 2, 3), 21, 64, 64, stride=32, as_layer=True)
    assert len(steps_of(case.run_on_zeros, TARGETS["avx2"])) == 1
    check_arrays(case, case.arrays())


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0)], ids=str)
def test_an_empty_input_gives_the_bias(shape):
    check(deconv(dense(*shape), 5, 3, stride=2))


def test_a_layer_copies_its_weights_and_pickles():
    x, weight = small_integers(1, 5, 9), small_integers(5, 19, 4)
    expected, layer = reference.conv_transpose(x, weight, stride=2), lw.ConvTranspose(weight, stride=2)
    weight.fill(0)
    assert_equal(pickle.loads(pickle.dumps(layer))(x), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_concat_joins_along_any_axis(layout, axis):
    whole = normal(21, 21, 3, 21)
    parts, scale = [arranged(layout, part) for part in np.split(whole, [2, 2, 19], axis)], normal(21, 1, 1)
    y = lw.concat(parts, axis, post=lambda y: y * scale)
    assert_equal(y, whole * scale)
    assert is_dense_in(y, layout(*y.shape).order or range(4))


def test_concat_promotes_floats_and_keeps_other_types():
    mixed = lw.concat([np.full(3, 1.5, np.float16), np.full(2, 1 + 2**-40)])
    assert_equal(mixed, [1.5] * 3 + [1 + 2**-40] * 2)
    assert_equal(lw.concat([np.array([2**62 + 1]), np.array([-3])]), np.array([2**62 + 1, -3]))


def test_concat_takes_more_arrays_than_one_call_holds_and_may_overwrite_them():
    whole = normal(300, 5)
    expected = whole[::-1] + 1
    lw.concat(np.split(whole, 300)[::-1], post=lambda y: y + 1, out=whole)
    assert_equal(whole, expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("groups", [1, 2, 3, 19, 57])
def test_channel_shuffle(layout, groups):
    check(call("channel_shuffle", layout(2, 114, 3, 7), groups=groups, skip=dense(114, 1, 1)))


def test_channel_shuffle_takes_one_channel_from_each_group_in_turn():
    assert_equal(lw.channel_shuffle(np.arange(6)[None], 2), [[0, 3, 1, 4, 2, 5]])


_X, _WEIGHT = guarded(channels_last(1, 4, 3, 3), 1), guarded(dense(4, 2, 3, 3), 1)


@pytest.mark.parametrize(
    ("error", "message", "run"),
    [
        (ValueError, "stride is 0", lambda: lw.conv_transpose(_X, _WEIGHT, stride=0)),
        (ValueError, "groups is 3", lambda: lw.ConvTranspose(_WEIGHT, groups=3)),
        (ValueError, "output_padding is 2", lambda: lw.conv_transpose(_X, _WEIGHT, stride=2, output_padding=2)),
        (ValueError, "size -1", lambda: lw.conv_transpose(_X, _WEIGHT, padding=3)),
        (ValueError, "4 channels", lambda: lw.conv_transpose(_X[:, :2], _WEIGHT)),
        (ValueError, r"bias has shape \(4,\)", lambda: lw.ConvTranspose(_WEIGHT, np.ones(4))),
        (TypeError, "x is int8", lambda: lw.conv_transpose(_X.astype(np.int8), _WEIGHT)),
        (MemoryError, "past the limit", lambda: lw.conv_transpose(_X, _WEIGHT, stride=2**30)),
        (ValueError, "exactly one", lambda: lw.interpolate(_X)),
        (ValueError, "exactly one", lambda: lw.interpolate(_X, 3, 2)),
        (ValueError, "mode is 'cubic'", lambda: lw.interpolate(_X, 3, mode="cubic")),
        (ValueError, "mode is 'trilinear'", lambda: lw.interpolate(_X, 3, mode="trilinear")),
        (ValueError, "align_corners", lambda: lw.interpolate(_X, 3, align_corners=True)),
        (ValueError, "size is 0", lambda: lw.interpolate(_X, 0)),
        (ValueError, "scale_factor is nan", lambda: lw.interpolate(_X, scale_factor=np.nan)),
        (ValueError, "scale_factor is 0.1", lambda: lw.interpolate(_X, scale_factor=0.1)),
        (TypeError, "scale_factor must be", lambda: lw.interpolate(_X, scale_factor="2")),
        (ValueError, "spatial sizes", lambda: lw.interpolate(_X[..., :0], 3)),
        (ValueError, "arrays is empty", lambda: lw.concat([])),
        (TypeError, "list or tuple", lambda: lw.concat(_X)),
        (ValueError, "axis is 4", lambda: lw.concat([_X], 4)),
        (ValueError, r"arrays\[200\] has shape", lambda: lw.concat([_X] * 200 + [_WEIGHT])),
        (TypeError, r"arrays\[1\] is int8", lambda: lw.concat([_X, _X.astype(np.int8)])),
        (ValueError, "groups is 3", lambda: lw.channel_shuffle(_X, 3)),
    ],
)
def test_bad_arguments_are_named(error, message, run):
    with pytest.raises(error, match=message):
        run()


@pytest.mark.parametrize("misalignment", [0, 4])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_result_that_is_written_past_the_caches(monkeypatch, mode, misalignment):
    monkeypatch.setattr("lanewise.primitives.interpolate._STREAMED_BYTES", 0)
    x, skip = normal(2, 5, 7, 80).transpose(0, 3, 1, 2), normal(80, 1, 1)
    buffer = np.empty(2 * 15 * 21 * 80 + 32, np.float32)
    start = -buffer.ctypes.data % 64 // 4 + misalignment
    out = buffer[start : start + buffer.size - 32].reshape(2, 15, 21, 80).transpose(0, 3, 1, 2)
    lw.interpolate(x, scale_factor=3, mode=mode, post=lambda y: y + skip, out=out)
    assert_within_bound(out, reference.interpolate(x, scale_factor=3, mode=mode) + skip)
