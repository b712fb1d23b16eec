"""The vector language: its control flow runs as it reads, and it refuses what tracing cannot follow."""

import ctypes

import pytest

from lanewise.codegen.compiler import Library, compile_object
from lanewise.codegen.function import Module
from lanewise.codegen.types import F32, I64
from lanewise.codegen.values import TraceError, select
from lanewise.targets import host_target


def build(body):
    """Compiles `body(k, n)` into a function from one integer to another."""
    module = Module(host_target(), ["example"])
    k = module.function("example", [I64], I64)
    k.leave(body(k, k.parameters[0]))
    library = Library(compile_object(module), ["example"])
    return lambda n: ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library.addresses["example"])(n)


@pytest.mark.quick
def test_loops_branches_and_variables():
    def body(k, n):
        total = k.var(0)
        for index in k.range(1, n, 2):
            for is_multiple in k.cases(index % 3 == 0):
                total.value += -index if is_multiple else select(index > 6, 100, 1)
        with k.when(n < 0):
            k.leave(-1)
        return total.value

    function = build(body)
    for n in range(20):
        assert function(n) == sum(-i if i % 3 == 0 else 100 if i > 6 else 1 for i in range(1, n, 2))
    assert function(-5) == -1


def test_a_value_is_computed_again_after_the_loop_that_first_made_it():
    def body(k, n):
        total = k.var(0)
        for _ in k.range(n - 3):
            total.value += n * n
        return total.value + n * n

    assert [*map(build(body), (2, 5))] == [4, 75]


def if_on_a_traced_value(k, n):
    return n if n > 0 else 0


def value_used_after_its_loop(k, n):
    for index in k.range(n):
        square = index * index
    return square


def value_used_in_the_other_branch(k, n):
    made = []
    for _ in k.cases(n > 0):
        made.append(sum(made, n * 2))
    return 0


def break_out_of_a_loop(k, n):
    for _ in k.range(n):
        break
    return 0


def break_out_of_an_inner_loop(k, n):
    for index in k.range(n):
        for _ in k.range(index):
            break
    return 0


def mixed_types(k, n):
    return n + n.to(F32)


def result_of_the_wrong_type(k, n):
    return n.to(F32)


def true_division_of_integers(k, n):
    return n / 2


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        (if_on_a_traced_value, "truth"),
        (value_used_after_its_loop, "outside"),
        (value_used_in_the_other_branch, "outside"),
        (break_out_of_a_loop, "break"),
        (break_out_of_an_inner_loop, "break"),
        (mixed_types, "float"),
        (result_of_the_wrong_type, "float"),
        (true_division_of_integers, "div"),
    ],
)
def test_a_tracing_mistake_raises(body, hint):
    with pytest.raises(TraceError, match=hint):
        build(body)


@pytest.mark.quick
def test_an_object_with_an_unknown_symbol_is_refused_at_load():
    with pytest.raises(RuntimeError):
        build(lambda k, n: k.call("no_such_helper", I64, n))
    assert build(lambda k, n: n + 1)(1) == 2
