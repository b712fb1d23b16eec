"""What reductions, softmax and the norms compute from a group of elements.

A statistic is a coroutine. It yields a `Pass` over the group, is sent that pass's totals, and returns its state.
So a kernel can run several in step, whichever way its lanes lie.
"""

import math
import operator
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

from lanewise.codegen.values import Value, maximum, minimum
from lanewise.kernels.floats import choose, fused, largest_finite
from lanewise.kernels.vector_math import exp_of_negative, log1p, pow, sqrt


class Reducer(NamedTuple):
    identity: float
    combine: Callable[[Value, Value], Value]
    rounds: bool = False


def _quick_maximum(a: Value, b: Value) -> Value:
    """It may lose a NaN."""
    return choose(a > b, a, b) if a.k.target.nan_in_maximum == "depends on order" else a.k.intrinsic("maxnum", a, b)


_SUM, _PRODUCT = Reducer(0, operator.add, rounds=True), Reducer(1, operator.mul, rounds=True)
_MAX, _MIN = Reducer(-math.inf, maximum), Reducer(math.inf, minimum)


class Times(NamedTuple):
    """A term of a sum, whose product can be fused with it."""

    a: Value
    b: Value


Term = Callable[..., Value | Times]


class Pass(NamedTuple):
    reducer: Reducer
    terms: Sequence[Term]
    """Each is a function of an element of each source, or of the state of a part of the group. Each has a total."""
    keeps: bool = False
    """The map that follows wants the first term in place of the element."""


class Group(NamedTuple):
    size: Value
    parameter: Value
    """A norm's epsilon, or a power."""


Steps = Generator[Pass, Sequence[Value], Sequence[Value]]


class Statistic(NamedTuple):
    measure: Callable[[Group], Steps]
    merge: Callable[[Group], Steps]
    """From the states of a group's parts."""
    finish: Callable[..., Sequence[Value]]
    """From the group and its state to the results."""
    cycles: float = 1
    """For each vector, roughly."""
    passes: int = 1
    states: int = 1
    results: int = 1
    operation: str = ""
    """The elementwise operation that maps an element and the results."""
    operation_on_kept: str = ""
    tallies: Callable[..., Sequence[Value]] | None = None
    """From the operation's arguments, the terms of sums that run across the groups."""


def _same(x: Value) -> Value:
    return x


def _square(x: Value) -> Times:
    return Times(x, x)


def _one_pass(
    reducer: Reducer,
    term: Callable[[Group, Value], Value | Times] = lambda _, x: x,
    finish: Callable[[Group, Value], Value] = lambda _, total: total,
    **details: Any,
) -> Statistic:
    def measure(group: Group) -> Steps:
        return (yield Pass(reducer, [lambda x: term(group, x)]))

    def merge(_: Group) -> Steps:
        return (yield Pass(reducer, [_same]))

    return Statistic(measure, merge, lambda group, total: [finish(group, total)], **details)


def _top(group: Group) -> Reducer:
    """It is never -inf, so a part that is all -inf sums to zero. A NaN reaches the sum without its help."""
    return Reducer(-largest_finite(group.size), _quick_maximum)


def _exponentials(group: Group) -> Steps:
    (top,) = yield Pass(_top(group), [_same])
    (total,) = yield Pass(_SUM, [lambda x: exp_of_negative(x - top)], keeps=True)
    return top, total


def _merge_exponentials(group: Group) -> Steps:
    (top,) = yield Pass(_top(group), [lambda own, _: own])
    (total,) = yield Pass(_SUM, [lambda own, part: Times(exp_of_negative(own - top), part)])
    return top, total


def _peaks_and_rest(group: Group) -> Steps:
    """The largest elements are counted apart, since their ones would swallow a small rest."""
    (top,) = yield Pass(_top(group), [_same])
    peaks, rest = yield Pass(
        _SUM, [lambda x: (x - top == 0).to(x.type.element), lambda x: choose(x - top == 0, 0, exp_of_negative(x - top))]
    )
    return top, peaks, rest


def _merge_peaks_and_rest(group: Group) -> Steps:
    (top,) = yield Pass(_top(group), [lambda own, _, __: own])
    peaks, rest = yield Pass(
        _SUM,
        [
            lambda own, peaks, _: choose(own == top, peaks, 0),
            lambda own, peaks, rest: choose(own == top, rest, exp_of_negative(own - top) * (peaks + rest)),
        ],
    )
    return top, peaks, rest


def _log_of_total(_: Group, top: Value, peaks: Value, rest: Value) -> Sequence[Value]:
    return top, log1p(peaks - 1 + rest)


def _moments(group: Group, further: Callable[[Value], Sequence[Term]] = lambda _: ()) -> Steps:
    """The first pass only finds a pivot near the mean. The second measures how far off it is."""
    share = 1 / group.size
    (pivot,) = yield Pass(_SUM, [lambda x, *_: Times(x, share)])
    terms: list[Term] = [lambda x, *_: x - pivot, lambda x, *_: _square(x - pivot)]
    first, second, *others = yield Pass(_SUM, [*terms, *further(pivot)])
    return pivot, first, second, group.size, *others


def _merge_moments(group: Group) -> Steps:
    share = 1 / group.size
    weighted, size = yield Pass(_SUM, [lambda own, _, __, n: Times(own, n * share), lambda _, __, ___, n: n])
    pivot = weighted / (size * share)
    first, second = yield Pass(
        _SUM,
        [
            lambda own, first, _, n: fused(own - pivot, n, first),
            lambda own, first, second, n: fused(fused(own - pivot, n, first) + first, own - pivot, second),
        ],
    )
    return pivot, first, second, size


def _variance(first: Value, second: Value, size: Value) -> Any:
    # Where the squares overflow, the variance is infinite and not NaN.
    return maximum(second - minimum(first / size * first, largest_finite(first)), 0) * (1 / size)


def _finish_variance(_: Group, __: Value, first: Value, second: Value, size: Value) -> Sequence[Value]:
    return [_variance(first, second, size)]


def _standardize(group: Group, pivot: Value, first: Value, second: Value, size: Value) -> Sequence[Value]:
    """The shift makes up for the rounding of the mean."""
    offset, scale = first / size, 1 / sqrt(_variance(first, second, size) + group.parameter)
    mean = pivot + offset
    return mean, scale, (mean - pivot - offset) * scale


def _one_over_root(group: Group, total: Value) -> Value:
    return 1 / sqrt(fused(total, 1 / group.size, group.parameter))


def _sums(
    *terms: Term, finish: Callable[..., Sequence[Value]] = lambda _, *totals: totals, **details: Any
) -> Statistic:
    def measure(_: Group) -> Steps:
        return (yield Pass(_SUM, terms))

    def merge(_: Group) -> Steps:
        return (yield Pass(_SUM, [lambda *state, place=place: state[place] for place in range(len(terms))]))

    return Statistic(measure, merge, finish, 2 * len(terms), states=len(terms), results=len(terms))._replace(**details)


def is_extreme(x: Value, extreme: Value) -> Value:
    return (x == extreme) | (x != x)


def _weighted(dy: Value, *weight: Value) -> Value:
    return dy * weight[0] if weight else dy


def _gradient_terms(pivot: Value) -> Sequence[Term]:
    return [lambda _, *dy: _weighted(*dy), lambda x, *dy: Times(_weighted(*dy), x - pivot)]


def _finish_layer_norm_gradient(group: Group, *state: Value) -> Sequence[Value]:
    (mean, scale, shift), (pivot, *_, plain, centred) = _standardize(group, *state[:4]), state
    aligned = fused(fused(pivot - mean, scale, shift), plain, centred * scale)
    return mean, scale, shift, plain * (-scale / group.size), aligned * (-scale / group.size)


def _finish_rms_norm_gradient(group: Group, squares: Value, products: Value) -> Sequence[Value]:
    scale, zero = _one_over_root(group, squares), squares.k.constant(0, squares.type)
    return zero, scale, zero, zero, products * scale * (-scale / group.size)


def layer_norm_gradient(x: Value, *rest: Value) -> Value:
    *dy, mean, scale, shift, offset, slope = rest
    return fused(_weighted(*dy), scale, fused(fused(x - mean, scale, shift), slope, offset))


def _affine_terms(x: Value, dy: Value, *rest: Value) -> Sequence[Value]:
    """Of the weight's gradient and of the bias's."""
    *_, mean, scale, shift, _offset, _slope = rest
    return dy * fused(x - mean, scale, shift), dy


_LAYER_NORM_GRADIENT: dict[str, Any] = {"results": 5, "operation": "layer_norm_gradient", "tallies": _affine_terms}
_MOMENTS = Statistic(_moments, _merge_moments, _standardize, 3, 2, 4, 3, "standardize")

STATISTICS = {
    "sum": _one_pass(_SUM),
    "mean": _one_pass(_SUM, finish=lambda group, total: total / group.size),
    "prod": _one_pass(_PRODUCT),
    "max": _one_pass(_MAX),
    "min": _one_pass(_MIN),
    "var": _MOMENTS._replace(finish=_finish_variance, results=1, operation=""),
    "norm 0": _one_pass(_SUM, lambda _, x: (x != 0).to(x.type.element)),
    "norm 1": _one_pass(_SUM, lambda _, x: abs(x)),
    "norm 2": _one_pass(_SUM, lambda _, x: _square(x), lambda _, total: sqrt(total)),
    "norm inf": _one_pass(_MAX, lambda _, x: abs(x)),
    "norm -inf": _one_pass(_MIN, lambda _, x: abs(x)),
    "norm": _one_pass(
        _SUM,
        lambda group, x: pow(abs(x), group.parameter),
        lambda group, total: pow(total, 1 / group.parameter),
        cycles=60,
    ),
    "log_softmax": Statistic(_peaks_and_rest, _merge_peaks_and_rest, _log_of_total, 8, 2, 3, 2, "log_softmax"),
    "softmax": Statistic(
        _exponentials,
        _merge_exponentials,
        lambda _, top, total: (top, 1 / total),
        cycles=8,
        passes=2,
        states=2,
        results=2,
        operation="softmax",
        operation_on_kept="softmax_of_exponential",
    ),
    "standardize": _MOMENTS,
    "one over deviation": _one_pass(_SUM, finish=_one_over_root),
    "root mean square": _one_pass(_SUM, lambda _, x: _square(x), _one_over_root, operation="multiply"),
    "moments": _MOMENTS._replace(
        finish=lambda *state: (*_standardize(*state), *_finish_variance(*state)), results=4, operation=""
    ),
    "centred products": _sums(lambda x, dy, mean: dy, lambda x, dy, mean: Times(dy, x - mean)),
    "softmax gradient": _sums(Times, operation="softmax_gradient"),
    "log_softmax gradient": _sums(lambda y, dy: dy, operation="log_softmax_gradient", cycles=8),
    "extreme gradient": _sums(
        lambda x, y, dy: is_extreme(x, y).to(x.type.element),
        finish=lambda _, count: [1 / count],
        operation="extreme_gradient",
    ),
    # Its rows are never cut into parts, so nothing merges them.
    "layer norm gradient": _MOMENTS._replace(
        measure=lambda group: _moments(group, _gradient_terms),
        finish=_finish_layer_norm_gradient,
        cycles=8,
        **_LAYER_NORM_GRADIENT,
    ),
    "rms norm gradient": _sums(
        lambda x, *_: _square(x),
        lambda x, *dy: Times(_weighted(*dy), x),
        finish=_finish_rms_norm_gradient,
        **_LAYER_NORM_GRADIENT,
    ),
}
