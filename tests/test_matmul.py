"""`linear` and `matmul` against the reference."""

import pytest
from hypothesis import given, settings
from support.arrays import dense
from support.calls import call, check
from support.cases import linear
from support.strategies import inner_products, matrix_products

more_examples = settings(max_examples=3 * settings.default.max_examples // 2)


@more_examples
@given(inner_products())
def test_linear_matches_the_reference(target, product):
    check(product)


@more_examples
@given(matrix_products())
def test_matmul_matches_the_reference(target, product):
    check(product)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(9, 0, 37), (1, 0, 1), (1, 0, 37), (0, 5, 37), (9, 5, 0), (0, 0, 0)]
)
def test_an_empty_axis_gives_zeros_the_bias_or_an_empty_result(target, rows, depth, columns):
    check(call("matmul", dense(rows, depth), dense(depth, columns), out=dense(rows, columns)))
    check(linear(rows, depth, columns))
    check(linear(rows, depth, columns, as_layer=True))


def test_an_empty_batch_broadcasts():
    check(call("matmul", dense(0, 3, 4), dense(2, 1, 4, 5)))


def test_every_tail_of_rows_columns_and_depth(any_target):
    for size in range(1, 68):
        check(call("matmul", dense(size % 19 + 1, size), dense(size, 68 - size)))
