"""The gradients of recurrent networks against PyTorch's in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from support.arrays import Form, guarded
from support.gradients import assert_near, check_gradients, torch
from support.networks import BIASED, BOTH, FORWARD, PLAIN, REVERSE, Case, arrays_of
from support.plans import steps_of
from support.targets import machine_named, strictly_on
from support.torch_networks import expected_gradients, named_arguments

import lanewise as lw
from lanewise.api.grad.recurrent import recurrent_backward, recurrent_forward, tape_size
from lanewise.core.recurrence import Network

pytestmark = pytest.mark.usefixtures("nan_in_new_memory")

EVERYTHING = ("state", "lengths")
PAIRS = "avx512+avx512vnni+avx512bf16"
_BOUNDS = {np.float64: 1e-13, np.float32: 1e-5, np.float16: 3e-3, bfloat16: 2e-2}
_SHARED = {"hidden": 37, "batch": 5, "given": EVERYTHING}
CASES = {
    "lstm": Case("lstm", layers=2, directions=BOTH, **_SHARED),
    "projected lstm": Case("lstm", roles=(*BIASED, "weight_peephole"), projection=21, **_SHARED),
    "gru": Case("lbr_gru", hidden=37, batch=5, given=(*EVERYTHING, "attention")),
    "gru that resets first": Case("gru", hidden=37, batch=5, given=(*EVERYTHING, "attention")),
    "tanh": Case("tanh", directions=REVERSE, **_SHARED),
    "relu": Case("relu", roles=PLAIN, **_SHARED),
}


def check(case, inputs=None, cotangents=None):
    weights, gradients = case.weights(), case.gradients(None, inputs, cotangents)
    expected = expected_gradients(case.network, weights, case.inputs(), case.cotangents())
    assert gradients.keys() == expected.keys()
    for name, gradient in gradients.items():
        assert gradient.dtype == case.dtype
        assert_near(gradient, expected[name], _BOUNDS[case.dtype], name)


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=5)
@given(data=st.data())
def test_drawn_networks(name, data):
    sizes = {"steps": (0, 6), "batch": (0, 15), "layers": (1, 3)}
    drawn = {size: data.draw(st.sampled_from(range(high, low - 1, -1))) for size, (low, high) in sizes.items()}
    directions = data.draw(st.sampled_from([BOTH, FORWARD, REVERSE]))
    check(CASES[name]._replace(directions=directions, dtype=np.float64, **drawn))


@pytest.mark.parametrize(
    ("name", "target_name", "dtype"),
    [
        ("lstm", "neon", np.float32),
        ("gru that resets first", "neon", bfloat16),
        ("projected lstm", "rvv128", np.float32),
        ("gru", "rvv128", np.float64),
        ("tanh", "neon", np.float16),
        ("relu", "rvv128", np.float32),
    ],
)
@settings(max_examples=2)
@given(steps=st.integers(3, 5), batch=st.integers(5, 9))
def test_other_targets(name, target_name, dtype, steps, batch):
    with strictly_on(target_name):
        check(CASES[name]._replace(steps=steps, batch=batch, layers=1, dtype=dtype))


@pytest.mark.parametrize("width", [15, 17, 511, 513])
def test_bfloat16_weight_gradients_complete_their_last_pair(width):
    case = Case("lstm", hidden=width, features=width, roles=PLAIN, given=("state",), dtype=bfloat16)
    for steps, batch in [(1, 1), (3, 1), (3, 3), (1, 7)]:
        check(case._replace(steps=steps, batch=batch))


@pytest.mark.parametrize(("target_name", "width"), [("neon", 15), ("rvv128", 17)])
def test_so_do_they_on_other_targets(target_name, width):
    case = Case("lstm", hidden=width, features=width, roles=PLAIN, steps=3, dtype=bfloat16)
    with strictly_on(target_name):
        for batch in (1, 3):
            check(case._replace(batch=batch))


def test_a_lone_bfloat16_row_meets_the_dot_products():
    case = Case("lstm", hidden=17, features=17, steps=1, batch=1, dtype=bfloat16)
    steps = steps_of(lambda: case.gradients(wanted=["weight_hh_l0"]), machine_named(PAIRS))
    assert "2 bfloat16 by bfloat16" in steps[-1].description


def test_the_bits_do_not_depend_on_the_threads(set_threads):
    for batch in (1, 13):
        case, found = CASES["lstm"]._replace(hidden=260, steps=6, batch=batch, layers=1), []
        for threads in (1, 2, 5):
            set_threads(threads)
            found.append(np.concatenate([gradient.ravel() for gradient in case.gradients().values()]))
        np.testing.assert_array_equal(found[1:], found[:-1])
    check(case)


def test_what_follows_the_end_of_a_sequence_reaches_no_gradient():
    case = CASES["gru"]._replace(dtype=np.float64)
    inputs, cotangents = case.inputs(), case.cotangents()
    for sequence in (inputs["x"], inputs["attention"], cotangents[0]):
        sequence[np.arange(case.steps)[:, None] >= inputs["lengths"]] = np.nan
    check(case, inputs, cotangents)


def test_any_view_serves():
    def scattered(array):
        return guarded(Form(array.shape, (1, 2, 0), (-1, 2, 3), dtype=array.dtype), array)

    case = CASES["tanh"]._replace(dtype=np.float64)
    inputs = {name: scattered(array) if array.ndim == 3 else array for name, array in case.inputs().items()}
    check(case, inputs, list(map(scattered, case.cotangents())))


def test_each_gradient_can_be_had_alone_and_has_the_type_of_its_argument():
    case = CASES["tanh"]._replace(dtype=np.float64)
    every = case.gradients()
    for name, gradient in every.items():
        ((alone, found),) = case.gradients(wanted=[name]).items()
        assert alone == name
        np.testing.assert_array_equal(found, gradient)
    weights = case.weights()
    weights["bias_hh_l0_reverse"] = weights["bias_hh_l0_reverse"].astype(np.float32)
    for name, gradient in case.gradients(weights).items():
        assert gradient.dtype == named_arguments(weights, case.inputs())[name].dtype
        assert_near(gradient, every[name], 1e-6, name)


@pytest.mark.parametrize(("kind", "jit"), [("LSTM", False), ("GRU", True)])
def test_vjp_agrees_with_the_modules_of_pytorch(kind, jit):
    module = getattr(torch.nn, kind)(7, 37, 2, bidirectional=True, batch_first=True).double()
    weights = {name: value.numpy() for name, value in module.state_dict().items()}
    x, lengths = np.random.default_rng(0).standard_normal((5, 3, 7)), [3, 1, 2, 3, 2]

    def theirs(x, weights):
        packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        y, state = torch.func.functional_call(module, weights, (packed,))
        return torch.nn.utils.rnn.pad_packed_sequence(y, batch_first=True)[0], state

    function = getattr(lw, kind.lower())
    check_gradients(
        lambda x, weights: function(x, weights, None, lengths, batch_first=True), theirs, x, weights, jit=jit
    )


def test_vjp_goes_through_a_layer_with_one_sequence():
    module = torch.nn.RNN(7, 37).double()
    layer, x = lw.RNN(module.state_dict()), np.random.default_rng(0).standard_normal((4, 7))
    check_gradients(lambda x: layer(x)[1], lambda x: module(x)[1], x)


def test_layers_and_lengths_can_be_traced():
    case = CASES["lstm"]._replace(dtype=np.float64)
    layer, inputs = case.layer(), case.inputs()
    traced = lw.jit(lambda **inputs: layer(**inputs))
    for found, expected in zip(arrays_of(traced(**inputs)), arrays_of(layer(**inputs)), strict=True):
        np.testing.assert_array_equal(found, expected)
    for stray in (-1, case.steps + 1):
        with pytest.raises(ValueError, match="out of range"):
            traced(**inputs | {"lengths": np.full(case.batch, stray)})


_CASE = Case("lstm", hidden=3, features=5)
_X, _WEIGHTS = _CASE.inputs()["x"], _CASE.weights()
_TAPE = np.zeros(tape_size("lstm", _X.shape, _CASE.network.parameter_shapes(), np.float32), np.float32)


def _backward(dy=None, dstate=None, tape=_TAPE, weights=_WEIGHTS, **options):
    return recurrent_backward("lstm", dy, dstate, tape, _X, weights, **options)


def _from_a_wider_state():
    shapes = Network("tanh", 5, 3, 3, 4).parameter_shapes()
    layer = lw.RNN({name: np.zeros(shape) for name, shape in shapes.items()}, state_size=4)
    lw.vjp(layer, _X[:1])


_ERRORS = [
    (ValueError, "cell is 'elman'", lambda: recurrent_forward("elman", _X, _WEIGHTS)),
    (TypeError, "only a GRU takes it", lambda: recurrent_forward("lstm", _X, _WEIGHTS, attention=_X[..., 0])),
    (ValueError, "tape has shape", lambda: _backward(tape=_TAPE[1:])),
    (TypeError, "tape is float16", lambda: _backward(tape=_TAPE.astype(np.float16))),
    (ValueError, r"dy has shape \(3, 2, 5\)", lambda: _backward(_X)),
    (ValueError, "dc has shape", lambda: _backward(None, (None, _X))),
    (TypeError, "dstate is ndarray", lambda: _backward(None, _X)),
    (ValueError, "wanted holds 'h'", lambda: _backward(wanted=["h"])),
    (TypeError, "int8 matrices", lambda: _backward(weights=_CASE._replace(is_quantized=True).weights())),
    (ValueError, "state_size is 4", _from_a_wider_state),
]


@pytest.mark.parametrize(("error", "message", "call"), _ERRORS, ids=[message for _, message, _ in _ERRORS])
def test_bad_arguments_are_named(error, message, call):
    with pytest.raises(error, match=message):
        call()
