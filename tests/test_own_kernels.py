"""Kernels that users write, and the tutorial."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from support.arrays import SIDES, Form, assert_gaps_untouched, column_major, dense, guarded, normal
from support.calls import assert_equal, assert_rounded_once, assert_within_bound
from support.dtypes import bf16, converted, f32, f64, name_of, widened

import lanewise as lw
import lanewise.language as ll


@lw.kernel("(n),()->(n)")
def tempered_softmax(k, x, temperature, y):
    top, total = ll.accumulator(k, -np.inf), ll.accumulator(k)
    for i, count in k.chunks(0, x.shape[0], k.lanes):
        top.value = ll.maximum(top.value, x.load(i, count=count, fill=-np.inf))
    shift = ll.largest(top.value)
    for i, count in k.chunks(0, x.shape[0], k.lanes):
        total.value += ll.exp((x.load(i, count=count, fill=-np.inf) - shift) / temperature[()])
    for i, count in k.chunks(0, x.shape[0], k.lanes):
        y.store(ll.exp((x.load(i, count=count) - shift) / temperature[()]) / ll.total(total.value), i, count=count)


@lw.kernel("(m, k), (k, n) -> (m, n)")
def min_plus(k, a, b, c):
    for row in k.range(c.shape[0]):
        for column, count in k.chunks(0, c.shape[1], k.lanes):
            least = ll.accumulator(k, np.inf)
            for step in k.range(a.shape[1]):
                least.value = ll.minimum(least.value, a[row, step] + b.load(step, column, count=count))
            c.store(least.value, row, column, count=count)


def min_plus_formula(a, b):
    return (a[..., None] + b[..., None, :, :]).min(-2, initial=np.inf)


def test_the_tutorial_has_under_40_lines():
    (code,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/kernels.md").read_text(), re.S)
    assert len(code.splitlines()) < 40


@pytest.mark.parametrize("dtype", [f32, bf16, f64], ids=name_of)
def test_rows_of_any_type(family_target, dtype):
    temperature = f32([[0.5], [2]])
    for side in SIDES:
        x = guarded(dense(2, 3, 37, dtype=dtype), converted(normal(2, 3, 37), dtype), side)
        terms = np.exp(widened(x) / temperature[..., None])
        assert_rounded_once(tempered_softmax(x, temperature), terms / terms.sum(-1, keepdims=True), 1e-6)


@pytest.mark.parametrize("depth", [5, 0])
def test_matrices_broadcast_and_take_any_strides_post_and_out(family_target, depth):
    a = guarded(Form((40, 1, 3, depth), steps=(1, 1, -1, 2)), normal(40, 1, 3, depth))
    b, skip = guarded(column_major(2, depth, 19), normal(2, depth, 19)), normal(3, 1)
    out = guarded(column_major(40, 2, 3, 19, margin=1))
    assert min_plus(a, b, post=lambda y: y + skip, out=out) is out
    assert_equal(out, min_plus_formula(a, b) + skip)
    assert_gaps_untouched(out)


def test_a_kernel_pickles_and_works_inside_jit():
    a, b, copy = normal(4, 7, 5), normal(5, 9), pickle.loads(pickle.dumps(min_plus))
    model = lw.jit(lambda a: lw.relu(copy(a * 2, b) + 3))
    assert_within_bound(model(a), np.maximum(min_plus_formula(a * 2, b) + 3, 0))
    assert "min_plus" in model.explain(a)


def test_kernels_of_one_name_do_not_share_code():
    def times(factor):
        return lw.kernel("()->()")(lambda k, x, y: y.store(x[()] * factor))

    assert [times(factor)(f32([1, 2])).tolist() for factor in (2, 3)] == [[2, 4], [3, 6]]


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: lw.kernel("n->n"), ValueError, "last axes"),
        (lambda: lw.kernel("(n)->(m)"), ValueError, "size of m"),
        (lambda: lw.kernel(min_plus), TypeError, "string"),
        (lambda: lw.kernel("(n)->(n)")(lambda k, x: None), TypeError, "must take"),
        (lambda: min_plus(normal(2, 3)), TypeError, r"takes \(a, b\)"),
        (lambda: min_plus(normal(2, 3), normal(4, 5)), ValueError, r"b has shape \(4, 5\).*k=3"),
        (lambda: min_plus(normal(3), normal(3, 5)), ValueError, "a has shape"),
        (lambda: min_plus(normal(2, 2, 3), normal(3, 3, 5)), ValueError, "broadcast"),
        (lambda: min_plus(np.ones((1, 1), int), normal(1, 1)), TypeError, "a is int64"),
        (lambda: lw.kernel("(n)->(n)")(lambda k, x, y: x.load())(normal(3)), ll.TraceError, "1 indices"),
    ],
)
def test_mistakes_are_named(action, error, message):
    with pytest.raises(error, match=message):
        action()
