"""Blocked layouts: every element lands where oneDNN's tag says, the padding is zero, and nothing else is touched."""

import json
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import SIDES, Form, assert_gaps_untouched, bits, guarded, normal, small_integers
from support.calls import assert_equal
from support.strategies import forms, one_of

import lanewise as lw
from lanewise import reference
from lanewise.cli import main
from lanewise.core.layout import Block, Layout, parse_layout


@st.composite
def tags(draw, rank):
    blocks = st.builds(Block, st.integers(0, rank - 1), one_of(16, 4, 8, 2, 3, 1))
    order = draw(st.permutations(range(rank)))
    return Layout(tuple(order), tuple(draw(st.lists(blocks, min_size=1, max_size=3)))).tag


def random_values(shape, dtype):
    """Any bits but all zeros, so that no element can pass for padding."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.random.default_rng(0).integers(1, 255, size, np.uint8).view(dtype).reshape(shape)


def guarded_blocked(shape, tag, dtype=np.float32, side="end", step=1):
    size = parse_layout(tag, len(shape)).buffer_size(shape)
    return lw.Blocked(guarded(Form((size,), steps=(step,), dtype=dtype), side=side), shape, tag)


def check_chain(form, chain, step=1):
    """From a plain array through each blocked layout, and back."""
    values = random_values(form.shape, form.dtype)
    for side in SIDES:
        x = guarded(form, side=side)
        bits(x)[...] = bits(values)
        values = x.copy()  # a broadcast view keeps only some
        for tag in chain:
            out = guarded_blocked(form.shape, tag, form.dtype, side, step)
            assert lw.reorder(x, layout=tag, out=out) is out
            assert_equal(bits(out.data), reference.to_buffer(bits(values), tag))
            assert_gaps_untouched(out.data)
            x = out
        back = lw.reorder(x, out=guarded(Form(form.shape, form.order, dtype=form.dtype), side=side))
        assert_equal(bits(back), bits(values))


@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_any_tags(target, data):
    shape = tuple(data.draw(st.lists(one_of(19, 3, 16, 1, 8, 35), min_size=1, max_size=3)))
    form = data.draw(forms(shape))._replace(dtype=data.draw(one_of(np.float32, np.uint8, np.float16, np.int64)))
    check_chain(form, data.draw(st.lists(tags(len(shape)), min_size=1, max_size=2)), data.draw(one_of(1, 1, 1, -2)))


@pytest.mark.parametrize(
    ("shape", "chain"),
    [
        ((22, 1, 3), ["Acb24a"]),
        ((5, 1, 3), ["Acb24a"]),
        ((2, 19, 7, 7), ["nChw8c", "nChw16c"]),
        ((32, 16, 3, 3), ["OIhw4i16o4i"]),
        ((50, 7), ["Ab16a", "Ab24a"]),
    ],
)
def test_usual_tags(target, shape, chain):
    check_chain(Form(shape), chain)


@given(data=st.data())
def test_the_digits_agree_with_the_reference(data):
    shape = tuple(data.draw(st.lists(st.integers(1, 20), min_size=1, max_size=3)))
    tag = data.draw(tags(len(shape)))
    layout = parse_layout(tag, len(shape))
    places = 0
    for indices, digits in zip(np.indices(shape), layout.digits(shape), strict=True):
        for place, stride in reversed(digits):
            count, indices = np.divmod(indices, place)
            places += count * stride
    assert layout.tag == tag
    assert_equal(places, reference.from_buffer(np.arange(layout.buffer_size(shape)), shape, tag))


def test_a_buffer_written_out():
    y = lw.reorder(np.arange(1, 7, dtype=np.int8).reshape(2, 3), layout="BA2b2a")
    assert y.data.tolist() == [1, 4, 2, 5, 3, 6, 0, 0]
    assert (y.shape, y.layout, y.dtype, y.ndim) == ((2, 3), "BA2b2a", np.int8, 2)


@pytest.mark.parametrize(
    ("named", "letters"),
    [
        ("nChw16c", "aBcd16b"),
        ("OIhw4i16o4i", "ABcd4b16a4b"),
        ("gOIhw16i16o", "aBCde16c16b"),
        ("Goihw8g", "Abcde8a"),
        ("Ohwi16o", "Acdb16a"),
        ("OhwI24o", "Acdb24a"),
        ("ldgOi32o", "abdEc32e"),
    ],
)
def test_named_tags(named, letters):
    rank = len({*letters.lower()} & {*"abcde"})
    assert parse_layout(named, rank).tag == letters


def test_post_leaves_the_padding_zero(target):
    x, shift = small_integers(2, 19, 6, 6), small_integers(19, 1, 1)
    y = lw.reorder(x, layout="nChw16c", post=lambda y: y + 7)
    assert_equal(y.data, reference.to_buffer(x + 7, "nChw16c"))
    z = lw.reorder(y, layout="nChw4c", post=lambda y: y + shift)
    assert_equal(z.data, reference.to_buffer(x + 7 + shift, "nChw4c"))


def test_conversion_on_the_way(target):
    x = normal(1, 20, 6, 6)
    rounded = x.astype(ml_dtypes.bfloat16)
    y = lw.reorder(x, ml_dtypes.bfloat16, layout="nChw8c")
    assert_equal(bits(y.data), bits(reference.to_buffer(rounded, "nChw8c")))
    assert_equal(lw.reorder(y, np.float32), rounded.astype(np.float32))


@pytest.mark.parametrize("threads", [1, 3])
def test_many_tasks(set_threads, threads):
    set_threads(threads)
    check_chain(Form((2, 72, 23, 23)), ["nChw8c", "nChw16c"])


def test_turns_back_wherever_an_array_is_taken():
    x = small_integers(1, 5, 4, 4)
    y = pickle.loads(pickle.dumps(lw.reorder(x, layout="nChw8c")))
    assert_equal(np.asarray(y), x)
    assert np.asarray(y, np.float64).dtype == np.float64
    assert lw.reorder(y, layout="nhwc").strides[1] == x.itemsize
    assert_equal(lw.max_pool(y, 2), lw.max_pool(x, 2))
    assert_equal(lw.reorder(x, post=lambda z: z + y), 2 * x)
    with pytest.raises(ValueError, match="allow a copy"):
        np.asarray(y, copy=False)


def test_the_padding_of_a_source_is_never_read():
    x = small_integers(3, 5)
    data = reference.to_buffer(x + 9, "aB4b")
    y = lw.Blocked(np.where(data == 0, np.nan, data - 9), (3, 5), "aB4b")
    assert_equal(lw.reorder(y, layout="aB8b").data, reference.to_buffer(x, "aB8b"))


@pytest.mark.parametrize("dtype", ["=f4", ">f4"])
def test_out_may_be_the_source(dtype):
    x = small_integers(4, 8)
    data = reference.to_buffer(x, "Ba4b").astype(dtype)
    lw.reorder(lw.Blocked(data, x.shape, "Ba4b"), out=lw.Blocked(data, x.shape, "Ab2a"))
    assert data.tolist() == reference.to_buffer(x, "Ab2a").tolist()


def test_an_empty_array():
    y = lw.reorder(np.zeros((2, 0, 3), np.float32), layout="Abc4a")
    assert y.data.shape == (0,) and np.asarray(y).shape == (2, 0, 3)


@pytest.mark.parametrize(
    ("tag", "message"),
    [
        *((tag, "use a format tag") for tag in ("aB0b", "aB16", "16baB", "aB4B", "aA4a", "aB4b ", "aB9999999999b")),
        *((tag, "a capital and a block") for tag in ("aB", "ab4b", "aB4a", "aB4b4z")),
        ("nChw16c", "has 4 axes"),
        ("aB" + "2b" * 7, "the limit is 6"),
    ],
)
def test_bad_tags(tag, message):
    with pytest.raises(ValueError, match=message):
        lw.reorder(small_integers(2, 3), layout=tag)


def test_a_padded_size_past_the_limit():
    with pytest.raises(MemoryError, match="past the limit"):
        lw.reorder(small_integers(2, 3), layout="AB999999999a999999999b")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.zeros(6), (2, 3), "aB4b"), ValueError, r"must be \(8,\)"),
        ((np.zeros((2, 4)), (2, 3), "aB4b"), ValueError, r"must be \(8,\)"),
        ((np.zeros(6), (2, 3), "ab"), ValueError, "is plain"),
        ((np.zeros(8), (-2, -4), "aB4b"), ValueError, "negative"),
        ((np.zeros(8), (2, 3.0), "aB4b"), TypeError, "integers"),
        ((np.zeros(8), (2, 3), None), TypeError, "format tag"),
        ((np.zeros(8, complex), (2, 3), "aB4b"), TypeError, "real numbers"),
    ],
)
def test_bad_parts(arguments, error, message):
    with pytest.raises(error, match=message):
        lw.Blocked(*arguments)


@pytest.mark.parametrize(
    ("layout", "out", "error", "message"),
    [
        ("aB4b", np.zeros(8, np.float32), TypeError, "must be a lanewise.Blocked"),
        ("aB4b", guarded_blocked((2, 4), "aB4b"), ValueError, "out has shape"),
        ("aB4b", guarded_blocked((2, 3), "Ba4b"), ValueError, "out has layout"),
        ("ab", guarded_blocked((2, 3), "aB4b"), ValueError, "out has layout"),
        ("aB4b", guarded_blocked((2, 3), "aB4b", np.int32), TypeError, "out is int32"),
    ],
)
def test_bad_out(layout, out, error, message):
    with pytest.raises(error, match=message):
        lw.reorder(small_integers(2, 3), layout=layout, out=out)


@pytest.mark.parametrize(("stag", "dtag"), [("nchw", "aBx16b"), ("nChw8c", "axb"), ("aBcd8b", "OIhw4i16o4i")])
def test_the_command_line(capsys, stag, dtag):
    assert main(["check", "reorder", "2x19x3x3", "--stag", stag, "--dtag", dtag, "--json"]) == 0
    (result,) = json.loads(capsys.readouterr().out)["results"]
    assert result["passed"]
