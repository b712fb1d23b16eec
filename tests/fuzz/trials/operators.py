"""Shapes, strides, types and options of every operator, beside guard pages, against the reference, on any target."""

import contextlib
import functools

import numpy as np
import test_blocked
import test_quantized_products
import test_winograd
from support import networks
from support.arrays import SIDES, assert_gaps_untouched, guarded
from support.calls import call, residual
from support.dtypes import DTYPES, bf16, converted, f16, f32, f64, is_integer, s4, s8, u4, u8, widened
from support.quantization import Scheme, schemes
from support.strategies import broadcast_forms, forms, variations
from support.targets import EVERY_TARGET, EXTENDED_TARGETS, machine_named, strictly_on

import lanewise as lw
from fuzz import calls
from lanewise.api import settings
from lanewise.targets import is_emulated

_MACHINES = {name: machine_named(name) for name in (*EVERY_TARGET, *EXTENDED_TARGETS)}
NATIVE = [name for name, machine in _MACHINES.items() if not is_emulated(machine)]
EMULATED = [name for name, machine in _MACHINES.items() if is_emulated(machine) and machine.qemu_cpu]
_ERROR_BOUND = 2e-5


def anywhere(trial):
    """Runs `trial(dice, work)` on some target and number of threads. `work` is about the elements it can afford."""

    def run(dice):
        name, work = dice.pick(
            *[(dice.choice(NATIVE), 100_000)] * 2, (dice.choice(EMULATED or NATIVE), dice.pick(5000, 40_000))
        )
        threads, forces_winograd = dice.pick(1, 2, 2, 3, 8, 64), dice.chance(0.5)
        dice.note(name, f"{threads} threads")
        winograd = test_winograd.whenever_possible() if forces_winograd else contextlib.nullcontext()
        with strictly_on(name), settings._within(threads=threads), winograd, np.errstate(all="ignore"):
            trial(dice, work)

    return run


def array_of(dice, form, change=None):
    values = np.random.default_rng(dice.getrandbits(32)).standard_normal(form.shape)
    values = change(values) if change else values * 40 if is_integer(form.dtype) else values
    return guarded(form, values if form.dtype is np.bool_ else converted(values, form.dtype), dice.choice(SIDES))


def arrays_of(dice, drawn):
    shapes = zip(drawn.shapes, drawn.dtypes, strict=False)
    chosen = [dice.draw(forms(shape))._replace(dtype=dtype) for shape, dtype in shapes]
    dice.note(drawn.name, *chosen, drawn.options)
    return [array_of(dice, form, drawn.values.get(place)) for place, form in enumerate(chosen)]


def assert_close(result, expected, error):
    """Each element is within the error of the expected one, but for one rounding."""
    assert result.shape == expected.shape
    result = result.view(u8) if result.dtype == np.bool_ else result
    found, (low, high) = widened(result), (widened(converted(expected + e, result.dtype)) for e in (-error, error))
    is_right = (found >= low) & (found <= high) | (found == low) | (found == high)
    is_right |= np.isnan(found) & (np.isnan(low) | np.isnan(high))
    wrong = np.argwhere(~is_right)
    assert not len(wrong), f"{len(wrong)} wrong: {found[*wrong[0]]} at {wrong[0]} should be {expected[*wrong[0]]}"


def _error(drawn, arrays, expected):
    """Measured against the largest output, or against the terms of a sum, since few outputs may all cancel."""
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    if drawn.name in ("conv", "conv_transpose", "linear", "matmul", "reduce"):
        terms = drawn.reference(*(abs(widened(array)) for array in arrays), **drawn.options)
        largest = max(largest, 0.05 * terms[np.isfinite(terms)].max(initial=0))
    return _ERROR_BOUND * largest


def check_family(family, dice, work):
    drawn = family(dice, work)
    arrays = arrays_of(dice, drawn)
    if drawn.name not in ("attention", "take") and arrays[0].size and dice.chance(0.1) and arrays[0].dtype == f32:
        arrays[0][*map(dice.randrange, arrays[0].shape)] = np.nan
    plain = (
        array if array.dtype == np.bool_ or place in drawn.values else widened(array)
        for place, array in enumerate(arrays)
    )
    expected = widened(drawn.reference(*plain, **drawn.options))
    error, before, options = _error(drawn, arrays, expected), [array.tobytes() for array in arrays], dict(drawn.options)
    if dice.chance(0.25):
        options["dtype"] = dice.pick(f32, f32, f64, bf16, f16, dice.choice(DTYPES))
    if dice.chance(0.4):
        form = dice.draw(broadcast_forms(expected.shape))._replace(dtype=dice.pick(f32, f32, bf16, s8, f64))
        skip = array_of(dice, form)
        dice.note("skip", form)
        expected, options["post"] = residual(expected, widened(skip)), lambda y: residual(y, skip)
        error += _ERROR_BOUND * abs(widened(skip)).max(initial=0)
    way = dice.pick("function", "function", "jit", "jit with constants", *["layer"] * 3 * bool(drawn.layer))
    dice.note(way, options.get("dtype"))
    run = functools.partial(drawn.function, *arrays, **options)
    if way == "layer":
        run = functools.partial(drawn.layer(*arrays[1:], **options), arrays[0])
    elif way.startswith("jit"):
        given = len(arrays) if way == "jit" else 1
        run = functools.partial(lw.jit(lambda *own: drawn.function(*own, *arrays[given:], **options)), *arrays[:given])
    result = run()
    assert_close(result, expected, error)
    if not way.startswith("jit") and dice.chance(0.6):
        dice.note("out", form := dice.draw(forms(result.shape, writable=True))._replace(dtype=result.dtype))
        out = guarded(form, side=dice.choice(SIDES))
        assert run(out=out) is out
        assert_close(out, expected, error)
        assert_gaps_untouched(out)
    assert [array.tobytes() for array in arrays] == before


def quantized(dice, work):
    drawn = dice.pick(calls.conv, calls.linear, calls.matmul)(dice, work // 3)
    case = dice.draw(variations(call(drawn.name, *map(dice.draw, map(forms, drawn.shapes)), **drawn.options)))
    x, weight = (dice.draw(schemes(len(shape))) for shape in drawn.shapes[:2])
    if dice.chance(0.5):
        x = Scheme(dice.pick(u8, s8), has_zero_point=dice.chance(0.5))
        weight = test_quantized_products.per_column(case, dice.pick(s8, s8, u8, s4), has_zero_point=dice.chance(0.3))
    elif dice.chance(0.6):
        x = dice.choice(calls.REALS)
        if drawn.name != "conv" and dice.chance(0.7):
            details = dice.pick(s4, u4, s8), dice.pick(32, 128, dice.size(70)), dice.chance(0.5)
            weight = test_quantized_products.in_groups(case, *details)
    result = dice.draw(schemes(len(case.result_shape))) if dice.chance(0.4) else None
    dice.note(case, x, weight, result)
    test_quantized_products.check(case, x, weight, result, [dice.choice(SIDES)])


def recurrent(dice, work):
    cell, hidden = dice.pick("lstm", "lstm", "gru", "lbr_gru", "tanh", "relu"), dice.size(int(work**0.5))
    optional = ["state", "lengths", *["attention"] * cell.endswith("gru")]
    case = networks.Case(
        cell,
        hidden,
        features=dice.size(int(work**0.5)),
        steps=dice.randint(0, 5),
        batch=dice.pick(1, dice.size(70), dice.randint(0, 9)),
        layers=dice.pick(1, 1, 2),
        directions=dice.pick(networks.FORWARD, networks.REVERSE, networks.BOTH),
        roles=dice.pick(networks.PLAIN, networks.BIASED) + ("weight_peephole",) * (cell == "lstm" and dice.chance(0.3)),
        projection=dice.size(hidden) if cell == "lstm" and dice.chance(0.3) else 0,
        given=tuple(name for name in optional if dice.chance(0.5)),
        dtype=dice.choice(calls.REALS),
    )
    case = case._replace(is_quantized=case.dtype is f32 and cell != "relu" and dice.chance(0.3))
    dice.note(case, as_layer := dice.chance(0.6))
    case.check(as_layer)


def blocked(dice, work):
    shape = tuple(max(size, 1) for size in dice.shape(dice.randint(1, 5), work // 20))
    form = dice.draw(forms(shape))._replace(dtype=dice.pick(f32, u8, f16, np.int64))
    dice.note(form, chain := [dice.draw(test_blocked.tags(len(shape))) for _ in range(dice.pick(1, 2))])
    test_blocked.check_chain(form, chain, dice.pick(1, 1, 1, -2))


TRIALS = {
    **{family.__name__: anywhere(functools.partial(check_family, family)) for family in calls.FAMILIES},
    **{trial.__name__: anywhere(trial) for trial in (quantized, recurrent, blocked)},
}
