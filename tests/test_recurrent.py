"""Recurrent networks against the float64 reference."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from support import assembly
from support.arrays import Form, guarded
from support.forms.recurrent import FORMS
from support.networks import BIASED, BOTH, FORWARD, PLAIN, REVERSE, Case, arrays_of
from support.plans import plans_of, steps_of
from support.targets import EXTENDED_TARGETS, FAMILY_TARGETS, pairings, strictly_on

import lanewise as lw
from lanewise.codegen.compiler import compile_assembly
from lanewise.core.recurrence import Network
from lanewise.kernels.recurrence import Recurrence
from lanewise.reference.recurrent import recurrent
from lanewise.targets import TARGETS

EVERYTHING = ("state", "lengths")
PEEPHOLES = (*BIASED, "weight_peephole")
CASES = {
    "lstm": Case("lstm", batch=9, layers=2, directions=BOTH, given=EVERYTHING),
    "projected lstm": Case("lstm", hidden=37, batch=1, roles=PEEPHOLES, projection=70),
    "gru": Case("lbr_gru", batch=11, directions=BOTH, given=(*EVERYTHING, "attention")),
    "gru that resets first": Case("gru", hidden=40, batch=5, given=(*EVERYTHING, "attention")),
    "tanh": Case("tanh", hidden=70, steps=4, layers=3, directions=REVERSE),
    "relu": Case("relu", roles=PLAIN, given=("state",)),
    "float64": Case("lstm", roles=PEEPHOLES, batch=7, given=EVERYTHING, dtype=np.float64),
    "bfloat16": Case("lbr_gru", hidden=22, features=12, batch=5, layers=2, dtype=bfloat16),
    "bfloat16, odd widths": Case("lstm", hidden=35, features=9, projection=17, given=("state",), dtype=bfloat16),
    "float16": Case("lstm", batch=1, given=("state",), dtype=np.float16),
    "int8": Case("lstm", hidden=37, batch=7, projection=21, directions=BOTH, given=EVERYTHING, is_quantized=True),
    "int8 gru": Case("gru", hidden=33, batch=1, layers=2, dtype=bfloat16, is_quantized=True),
}
OTHER_TARGETS = [name for name in FAMILY_TARGETS if name not in ("avx512", "rvv128")]


pytestmark = pytest.mark.usefixtures("nan_in_new_memory")


def assert_same(first, second):
    for a, b in zip(arrays_of(first), arrays_of(second), strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.quick
@pytest.mark.parametrize("as_layer", [True, False], ids=["layer", "function"])
@pytest.mark.parametrize("name", CASES)
def test_networks_match_the_reference(name, as_layer):
    CASES[name].check(as_layer)


@pytest.mark.parametrize(
    ("name", "target_name"),
    [
        *pairings(CASES, ["rvv128"], OTHER_TARGETS),
        *(("lstm", name) for name in ("neon", "rv64", "rvv1024")),
        *(("int8", name) for name in (*EXTENDED_TARGETS[1:], "avx2")),
    ],
)
def test_so_they_do_on_other_targets(name, target_name):
    with strictly_on(target_name):
        CASES[name].check()


@settings(max_examples=40)
@given(
    st.sampled_from([CASES[name] for name in ("lstm", "gru", "gru that resets first", "tanh", "bfloat16", "int8")]),
    st.fixed_dictionaries(
        {
            "hidden": st.integers(1, 150),
            "steps": st.integers(0, 6),
            "batch": st.integers(0, 20),
            "directions": st.sampled_from([FORWARD, REVERSE, BOTH]),
        }
    ),
)
def test_any_sizes(case, sizes):
    case._replace(layers=1, **sizes).check()


def test_the_reference_takes_a_step_as_the_formulas_say():
    one, sigmoid = np.ones((1, 1, 1)), lambda x: 1 / (1 + np.exp(-x))
    weights = {"weight_ih_l0": [[1], [2], [3], [4]], "weight_hh_l0": [[0.5]] * 4, "weight_peephole_l0": [[1], [2], [3]]}
    network = Network("lstm", 1, 1, 1, 1, roles=(*PLAIN, "weight_peephole"))
    y, h, c = recurrent(network, one, weights, [-one, -2 * one])
    assert c.item() == pytest.approx(sigmoid(1.5 - 4) * -2 + sigmoid(0.5 - 2) * np.tanh(2.5))
    assert y.item() == h.item() == pytest.approx(sigmoid(3.5 + 3 * c.item()) * np.tanh(c.item()))

    weights = {"weight_ih_l0": [[1], [2], [0]], "weight_hh_l0": [[0], [0], [1]], "bias_hh_l0": [0, 0, 1]}
    reset, update = sigmoid(1), 0.75 * sigmoid(2)
    for cell, candidate in (("lbr_gru", 3 * reset), ("gru", 2 * reset + 1)):
        y, _ = recurrent(Network(cell, 1, 1, 1, 1, roles=(*PLAIN, "bias_hh")), one, weights, [2 * one], None, [[0.25]])
        assert y.item() == pytest.approx(2 * update + (1 - update) * np.tanh(candidate))


@pytest.mark.parametrize(
    "case",
    [
        Case("lstm", hidden=130, steps=60, batch=1),
        Case("lstm", hidden=250, steps=41, batch=13, directions=BOTH, projection=140, given=EVERYTHING),
        Case("gru", hidden=60, steps=9, batch=31, given=EVERYTHING),
        Case("tanh", hidden=1100, steps=4, batch=13),
        CASES["int8"]._replace(hidden=500, steps=9, batch=3),
    ],
    ids=["one row", "projected", "many rows", "wide", "int8"],
)
def test_the_bits_do_not_depend_on_the_threads(case, set_threads):
    weights, inputs, results = case.weights(), case.inputs(), []
    layer = case.layer(weights)
    for threads in (1, 2, 3, 7):
        set_threads(threads)
        results.append(layer(**inputs))
        assert_same(results[0], results[-1])
    case.assert_right(results[0], weights, inputs)


def test_threads_hand_over_under_emulation(set_threads):
    case = Case("lstm", hidden=128, steps=5, batch=1)
    set_threads(2)
    with strictly_on("neon"):
        assert "2 slices" in case.layer().explain(**case.inputs())
        case.check()


def test_a_long_sequence_runs_in_parts_with_bounded_memory():
    case = Case("lstm", hidden=64, features=3, steps=421, batch=31, directions=BOTH, given=EVERYTHING)
    case.check()
    short, long = (
        plans_of(lambda c=c: c.layer()(**c.inputs()), TARGETS["avx2"])[0] for c in (case, case._replace(steps=4001))
    )
    assert sum(isinstance(step.source.spec, Recurrence) for step in short.steps) > 2
    assert long.workspace_bytes < 1.5 * short.workspace_bytes


def test_new_lengths_and_batches_need_no_new_kernel():
    layer = CASES["lstm"].layer()

    def kernels(steps, batch):
        inputs = CASES["lstm"]._replace(steps=steps, batch=batch).inputs()
        return {step.source for step in steps_of(lambda: layer(**inputs), TARGETS["avx512"])}

    assert kernels(50, 4) >= kernels(7, 1) | kernels(300, 64) | kernels(11, 3)


@pytest.mark.parametrize("name", ["lstm", "gru that resets first", "bfloat16, odd widths", "int8"])
def test_a_nan_stays_in_its_sequence_and_none_is_read_past_an_end(name):
    case = CASES[name]._replace(steps=4, batch=7, directions=FORWARD, layers=1, given=EVERYTHING)
    weights, inputs = case.weights(), case.inputs()
    inputs["x"][np.arange(4)[:, None] >= inputs["lengths"]] = np.nan
    inputs["x"][2, 0, 3] = np.nan
    results = case.layer(weights)(**inputs)
    case.assert_right(results, weights, inputs)
    assert np.isnan(results[0]).any(axis=2).nonzero()[1].tolist() == [0, 0]
    assert not results[0][np.arange(4)[:, None] >= inputs["lengths"]].any()


def test_float32_takes_bfloat16_products_only_when_allowed():
    case = CASES["lstm"]
    layer, inputs = case.layer(), case.inputs()
    assert "bfloat16" not in layer.explain(**inputs)
    with lw.precision("bf16"):
        rough = layer(**inputs)[0]
    np.testing.assert_allclose(rough, layer(**inputs)[0], atol=1e-2)


def test_a_sequence_can_be_fed_in_pieces():
    case = CASES["lstm"]._replace(steps=5, directions=FORWARD)
    layer, x = case.layer(), case.inputs()["x"]
    first, state = layer(x[:3])
    second, state = layer(x[3:], state)
    assert_same((np.concatenate([first, second]), state), layer(x))


@pytest.mark.parametrize("name", ["gru", "int8"])
def test_any_views(name):
    def scattered(value):
        if isinstance(value, tuple):
            return tuple(map(scattered, value))
        if isinstance(value, lw.Quantized):
            return lw.Quantized(scattered(value.values), value.scale, axis=0)
        order, steps = tuple(reversed(range(value.ndim))), (-2, 1, 3)[: value.ndim]
        return guarded(Form(value.shape, order, steps, dtype=value.dtype), value, "start")

    case = CASES[name]
    weights, inputs = (
        {key: scattered(value) for key, value in each.items()} for each in (case.weights(), case.inputs())
    )
    case.assert_right(case.function(weights, **inputs), weights, inputs)
    inputs["x"] = np.broadcast_to(inputs["x"][:1, :1], inputs["x"].shape)
    case.assert_right(case.layer(weights)(**inputs), weights, inputs)


def test_batch_first_and_a_sequence_on_its_own():
    case = CASES["gru"]
    inputs = case.inputs()
    (x, state, lengths, attention), (y, h) = inputs.values(), case.layer()(**inputs)
    turned = case.layer(batch_first=True)(x.transpose(1, 0, 2), state, lengths.tolist(), attention=attention.T)
    np.testing.assert_allclose(turned[0], y.transpose(1, 0, 2), atol=1e-6)
    np.testing.assert_allclose(turned[1], h, atol=1e-6)
    alone = case.layer(batch_first=True)(x[:, 1], state[:, 1], lengths[1], attention=attention[:, 1])
    np.testing.assert_allclose(alone[0], y[:, 1], atol=1e-6)
    np.testing.assert_allclose(alone[1], h[:, 1], atol=1e-6)


def test_one_step_may_start_from_a_state_of_another_size():
    network, rng = Network("lstm", 7, 19, 19, 50, layers=2), np.random.default_rng(0)
    weights = {name: rng.uniform(-0.2, 0.2, shape) for name, shape in network.parameter_shapes().items()}
    x, *state = (rng.uniform(-1, 1, shape) for shape in [(1, 3, 7), (2, 3, 50), (2, 3, 19)])
    layer = lw.LSTM(weights, state_size=50)
    for result, expected in zip(arrays_of(layer(x, state)), recurrent(network, x, weights, state), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-14)
    with pytest.raises(ValueError, match="must have one time step"):
        layer(np.zeros((2, 3, 7)))


def test_int8_takes_one_scale_for_a_matrix_and_other_quantised_weights_are_made_real():
    case = Case("lstm", is_quantized=True)
    weights, inputs = case.weights(), case.inputs()
    weights["weight_hh_l0"] = lw.Quantized(weights["weight_hh_l0"].values, 0.002)
    case.assert_right(case.layer(weights)(**inputs), weights, inputs)
    assert "quantise each row" in case.layer(weights).explain(**inputs)
    weights["weight_hh_l0"] = lw.Quantized(weights["weight_hh_l0"].values, 0.002, zero_point=3)
    real = {name: np.asarray(value) for name, value in weights.items()}
    assert_same(case.layer(weights)(**inputs), case.layer(real)(**inputs))


def test_a_layer_copies_its_weights_and_a_function_sees_them_change():
    case = CASES["relu"]
    weights, inputs = case.weights(), case.inputs()
    layer, before = case.layer(weights), case.function(weights, **inputs)
    weights["weight_hh_l0"] *= 2
    case.assert_right(case.function(weights, **inputs), weights, inputs)
    np.testing.assert_allclose(layer(**inputs)[0], before[0], atol=1e-6)


def test_a_pickled_layer_serves_many_threads_at_once():
    case = Case("lstm", hidden=130, steps=30)
    layer, x = case.layer(), case.inputs()["x"]
    expected, copy = {steps: layer(x[:steps]) for steps in range(27, 31)}, pickle.loads(pickle.dumps(layer))
    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(lambda steps: copy(x[:steps]), list(expected) * 50):
            assert_same(results, expected[len(results[0])])
    assert repr(copy).startswith("LSTM(cell='lstm', input_size=7, hidden_size=130")


@pytest.mark.parametrize("target_name", ["avx512", "avx2", "neon", "rvv128"])
@pytest.mark.parametrize("name", FORMS)
def test_the_products_stay_in_registers(name, target_name):
    (source,) = {s.source for s in steps_of(FORMS[name], TARGETS[target_name]) if isinstance(s.source.spec, Recurrence)}
    subroutines = compile_assembly(source.trace()).partition(".Lfunc_end0:")[2]
    loops = assembly.innermost_loops(assembly.lines_of(subroutines))
    assert any(assembly.matching(assembly.VECTOR_MULTIPLY, loop) for loop in loops)
    assert not any(assembly.matching(assembly.VECTOR_SPILL, loop) for loop in loops)


def _zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


_WEIGHTS = {"weight_ih_l0": _zeros(12, 5), "weight_hh_l0": _zeros(12, 3)}
_X, _H = _zeros(4, 2, 5), _zeros(1, 2, 3)
_INT8 = Case("lstm", hidden=3, features=5, is_quantized=True)
_ERRORS = [
    (TypeError, "weights is list", lambda: lw.LSTM([_X])),
    (ValueError, "has no weight_ih_l0", lambda: lw.LSTM({})),
    (ValueError, "has no weight_ih_l1", lambda: lw.LSTM({**_WEIGHTS, "weight_ih_l999999999": _X})),
    (ValueError, "has no weight_hh_l0_reverse", lambda: lw.LSTM({**_WEIGHTS, "weight_ih_l0_reverse": _X})),
    (ValueError, "the key 'lstm.bias_ih_l0'", lambda: lw.LSTM({**_WEIGHTS, "lstm.bias_ih_l0": _X})),
    (ValueError, "the key 'weight_hr_l0'", lambda: lw.GRU({**_WEIGHTS, "weight_hr_l0": _X})),
    (ValueError, r"weight_hh_l0 has shape \(12, 3\); it must be \(12, 4\)", lambda: lw.GRU(_WEIGHTS)),
    (ValueError, "must be a matrix", lambda: lw.RNN({**_WEIGHTS, "weight_ih_l0": _X})),
    (ValueError, "for each of 4 gates", lambda: lw.LSTM({**_WEIGHTS, "weight_ih_l0": _zeros(13, 5)})),
    (TypeError, "weight_ih_l0 is int8", lambda: lw.LSTM({**_WEIGHTS, "weight_ih_l0": _zeros(12, 5, dtype="i1")})),
    (ValueError, "nonlinearity is 'gelu'", lambda: lw.RNN(_WEIGHTS, nonlinearity="gelu")),
    (TypeError, "batch_first must be", lambda: lw.LSTM(_WEIGHTS, batch_first="yes")),
    (ValueError, r"x has shape \(4, 2, 4\)", lambda: lw.lstm(_X[..., :4], _WEIGHTS)),
    (ValueError, r"x has shape \(\)", lambda: lw.lstm(1.0, _WEIGHTS, lengths=[1])),
    (TypeError, "x is int32", lambda: lw.lstm(_X.astype(np.int32), _WEIGHTS)),
    (TypeError, "x is float64.*weights are int8", lambda: _INT8.layer()(_X.astype(np.float64))),
    (TypeError, r"the pair \(h, c\)", lambda: lw.lstm(_X, _WEIGHTS, _H)),
    (ValueError, r"c has shape \(2, 3\)", lambda: lw.lstm(_X, _WEIGHTS, (_H, _H[0]))),
    (ValueError, "lengths holds 5", lambda: lw.lstm(_X, _WEIGHTS, lengths=[5, 1])),
    (ValueError, "lengths holds -1", lambda: lw.lstm(_X, _WEIGHTS, lengths=[1, -1])),
    (ValueError, "lengths holds 1.5", lambda: lw.lstm(_X, _WEIGHTS, lengths=[1.5, 1])),
    (ValueError, r"lengths has shape \(3,\)", lambda: lw.lstm(_X, _WEIGHTS, lengths=[1, 1, 1])),
    (ValueError, "attention has shape", lambda: Case("gru", features=5).layer()(_X, attention=_X)),
    (ValueError, "in several calls", lambda: Case("tanh", hidden=1, features=5, layers=200).layer()(_X)),
]


@pytest.mark.quick
@pytest.mark.parametrize(("error", "message", "call"), _ERRORS, ids=[message for _, message, _ in _ERRORS])
def test_bad_arguments_are_named(error, message, call):
    with pytest.raises(error, match=message):
        call()
