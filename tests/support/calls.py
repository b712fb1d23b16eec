"""One description of a call to any operator, and its comparison with the reference."""

import math
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

import lanewise as lw
from lanewise import reference
from lanewise.api.settings import current
from support.arrays import SIDES, Form, assert_gaps_untouched, bits, guarded, normal, positive, small_integers, zeros
from support.dtypes import converted, f64, is_integer, limits, promoted, s32, widened

LAYERS = {"conv": lw.Conv, "linear": lw.Linear, "max_pool": lw.MaxPool, "avg_pool": lw.AvgPool}
_ERROR_BOUND = 1e-5
_FLOAT64_ERROR_BOUND = 1e-13
_FEW_OUTPUTS = 64


def residual(y, skip):
    """Written with NumPy's names, so that it serves the reference too."""
    return np.maximum(y + skip, 0)


class Arrays(NamedTuple):
    inputs: list[np.ndarray]
    skip: np.ndarray | None
    out: np.ndarray | None


class Call(NamedTuple):
    function: str
    inputs: tuple[Form, ...]
    options: dict[str, Any]
    as_layer: bool = False
    skip: Form | None = None
    """The operand of a `residual` post, if there is one."""
    out: Form | None = None
    may_transform: bool = False
    """Otherwise a convolution is held to direct sums, which are exact on small integers."""

    @property
    def result_shape(self):
        return self._reference([np.zeros(form.shape, np.float32) for form in self.inputs]).shape

    @property
    def result_dtype(self):
        is_product = len(self.inputs) > 1
        own = promoted(*(form.dtype for form in self.inputs[:2])) if is_product else self.inputs[0].dtype
        return self.options.get("dtype") or own

    def typed(self, *dtypes, skip=None, dtype=None):
        """With these types for its inputs, the last of which repeats, for its operand, and asked for its result."""
        inputs = tuple(form._replace(dtype=dtypes[min(n, len(dtypes) - 1)]) for n, form in enumerate(self.inputs))
        case = self._replace(inputs=inputs, options={**self.options, "dtype": dtype})
        return case._replace(
            skip=self.skip and self.skip._replace(dtype=skip or case.result_dtype),
            out=self.out and self.out._replace(dtype=case.result_dtype),
        )

    def arrays(self, values=small_integers, side="end"):
        *inputs, skip = (
            form and guarded(form, _drawn(values, form, place), side)
            for place, form in enumerate((*self.inputs, self.skip))
        )
        return Arrays(inputs, skip, self.out and guarded(self.out, side=side))

    def run(self, arrays, ending=None):
        """`ending` is the last step of the post."""
        is_strict = current().precision == "default" and not self.may_transform
        with lw.precision("strict") if is_strict else nullcontext():
            return self._run(arrays, ending)

    def _run(self, arrays, ending):
        (x, *constants), skip, out = arrays

        def with_skip(y, skip):
            return ending(residual(y, skip)) if ending else residual(y, skip)

        if not self.as_layer:
            post = ending if skip is None else lambda y: with_skip(y, skip)
            return getattr(lw, self.function)(x, *constants, **self.options, post=post, out=out)
        layer = LAYERS[self.function](*constants, **self.options, post=ending if skip is None else with_skip)
        return layer(x, out=out) if skip is None else layer(x, skip, out=out)

    def run_on_zeros(self):
        *inputs, skip, out = (form and zeros(form) for form in (*self.inputs, self.skip, self.out))
        return self.run(Arrays(inputs, skip, out))

    def expected(self, arrays):
        y = self._reference(arrays.inputs)
        with np.errstate(invalid="ignore"):
            return y if arrays.skip is None else residual(y, widened(arrays.skip))

    def _reference(self, inputs):
        if self.function == "reorder":
            return widened(inputs[0])
        options = {name: value for name, value in self.options.items() if name != "dtype"}
        return getattr(reference, self.function)(*inputs, **options)


def _drawn(values, form, seed):
    """For an integer type, `normal` gives the full range of a byte, or what is past float32 but far from overflow."""
    if form.dtype is np.float32:
        return values(*form.shape, seed=seed)
    random = np.random.default_rng([seed, *form.shape])
    if values is normal and is_integer(form.dtype):
        info = limits(form.dtype)
        return random.integers(max(info.min, -(2**28)), min(info.max, 2**28), form.shape, endpoint=True)
    if values is normal and form.dtype is f64:
        return random.standard_normal(form.shape)
    return converted(values(*form.shape, seed=seed), form.dtype)


def call(function, *inputs, as_layer=False, skip=None, out=None, **options):
    return Call(function, inputs, options, as_layer, skip, out)


def assert_equal(result, expected):
    """Unlike NumPy's own, this does not broadcast."""
    assert result.shape == np.shape(expected)
    np.testing.assert_array_equal(result, expected)


def assert_within_bound(result, expected):
    """NaN and infinities must match, and the error of the rest is measured against the largest of them."""
    assert result.shape == expected.shape
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(result, expected, rtol=0, atol=_ERROR_BOUND * largest)


def assert_rounded_once(result, expected, bound=0.0):
    """Each element is a value within the bound of the expected one, converted to the result's type."""
    assert result.shape == expected.shape
    error = bound * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    low, high = (widened(converted(expected + side * error, result.dtype)) for side in (-1, 1))
    assert_equal(widened(result), np.where(np.isnan(widened(result)), low, widened(result).clip(low, high)))


def _error_bound(call):
    is_wide = call.result_dtype is f64 or (call.result_dtype is s32 and is_integer(call.inputs[0].dtype))
    return _FLOAT64_ERROR_BOUND if is_wide else _ERROR_BOUND


def check_arrays(call, arrays, exact=True):
    """Runs a call, and checks its result and that it wrote nothing else. Averages are never exact."""
    expected, before = call.expected(arrays), [array.tobytes() for array in arrays.inputs]
    result = call.run(arrays)
    assert result.dtype == call.result_dtype
    is_exact = exact and "avg" not in call.function
    if result.dtype == np.float32:
        (assert_equal if is_exact else assert_within_bound)(result, expected)
    else:
        assert_rounded_once(result, expected, 0 if is_exact else _error_bound(call))
    assert [array.tobytes() for array in arrays.inputs] == before
    if call.out:
        assert result is arrays.out
        assert_gaps_untouched(result)
    return result


def check(call):
    """Checks small integers against either guard page, and then random data."""
    for side in SIDES:
        result = check_arrays(call, call.arrays(small_integers, side))
    # A few outputs may all cancel, and leave nothing to measure the error against.
    values = normal if math.prod(result.shape) >= _FEW_OUTPUTS or call.result_dtype is s32 else positive
    only_selects = call.function in ("max_pool", "reorder") and not call.skip
    check_arrays(call, call.arrays(values), exact=only_selects and call.result_dtype is call.inputs[0].dtype)


def assert_same_bits_on_any_threads(case, set_threads):
    arrays, results = case.arrays(normal), []
    for threads in (1, 2, 3, 7):
        set_threads(threads)
        results.append(bits(case.run(arrays)).copy())
    for result in results[1:]:
        assert_equal(result, results[0])
