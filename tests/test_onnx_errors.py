"""Models and feeds that are refused, and what is said."""

import numpy as np
import onnx
import pytest
from support.onnx_models import classifier, encoder, floats, model_of, tokens

from lanewise.onnx import Backend, InferenceSession, InvalidModelError, UnsupportedModelError


def test_all_that_is_missing_is_listed_at_load():
    model = model_of(
        """(float[2, 2] x, bool c) => (y) {
            a = own.First(x)
            b = Relu(a)
            d = Det(x)
            y = If(c) <then_branch = t() => (e) { e = own.Second(b) }, else_branch = f() => (g) { g = Neg(d) }>
        }"""
    )
    with pytest.raises(UnsupportedModelError, match=r"lacks: Det; own\.First; own\.Second$"):
        InferenceSession(model)
    assert not Backend.is_compatible(model)


def test_a_future_opset_is_refused():
    with pytest.raises(UnsupportedModelError, match="opset 999"):
        InferenceSession(model_of("(float[2] x) => (y) { y = Relu(x) }", opset=999))


def test_a_function_that_calls_itself_is_refused():
    text = (
        '(float[2] x) => (y) { y = own.F(x) } <domain: "own", opset_import: ["own" : 1]> F(a) => (b) { b = own.F(a) }'
    )
    with pytest.raises(UnsupportedModelError, match="recurse"):
        InferenceSession(model_of(text))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu(z)", "nothing defines the value 'z'"),
        ("y = Relu(x) y = Neg(x)", "defined twice"),
        ("z = Relu(y) y = Neg(z)", "cycle"),
        ("y = Add(x)", "has 1 inputs"),
        ("y = Add(x, n)", "is int64, but another is float"),
        ("y = Relu<alpha = 1.0>(x)", "no attribute 'alpha'"),
        ("y = Softmax<axis = 1.0>(x)", "must be of type int"),
        ("y = Concat(x, x)", "lacks the attribute 'axis'"),
        ("y = Shape(x)", "declared as"),
    ],
)
def test_an_inconsistent_graph_is_refused(body, message):
    with pytest.raises(InvalidModelError, match=message):
        InferenceSession(model_of(f"(float[2] x, int64[2] n) => (float[2] y) {{ {body} }}"))


def test_every_truncation_is_refused():
    model = encoder()
    del model.opset_import[1:]  # they come last, and a file without those is whole
    whole = model.SerializeToString()
    for size in [*range(0, len(whole), 37), len(whole) - 1]:
        with pytest.raises(InvalidModelError, match="truncated"):
            InferenceSession(whole[:size])


@pytest.mark.parametrize("size", [9, -8, 2**40])
def test_a_tensor_must_fill_its_shape(size):
    model = classifier()
    model.graph.initializer[0].dims[0] = size
    with pytest.raises(InvalidModelError, match="the tensor 'w'"):
        InferenceSession(model)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../outside"}, "outside the model's folder"),
        ({"location": "{folder}/outside"}, "outside the model's folder"),
        ({"location": "link"}, "outside the model's folder"),
        ({"location": "absent"}, "no such file"),
        ({"location": "data", "offset": "4"}, "truncated"),
        ({"location": "data", "offset": "-4"}, "must be counts"),
        ({"location": "data", "length": "8"}, "has 8 bytes of data"),
    ],
)
def test_external_data_must_be_whole_and_beside_the_model(tmp_path, entries, message):
    model, folder = classifier(), tmp_path / "model"
    tensor = model.graph.initializer[0]
    folder.mkdir()
    for path in (folder / "data", tmp_path / "outside"):
        path.write_bytes(tensor.raw_data)
    (folder / "link").symlink_to(tmp_path / "outside")
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=value.format(folder=tmp_path))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InvalidModelError, match=message):
        InferenceSession(folder / "model.onnx")
    with pytest.raises(InvalidModelError):
        InferenceSession(model.SerializeToString())


IDS, MASK = tokens(2, 4).values()


@pytest.mark.parametrize(
    ("names", "feeds", "error", "message"),
    [
        (None, {"ids": IDS}, ValueError, r"lacks \['mask'\]"),
        (None, {"ids": IDS, "mask": MASK, "more": MASK}, ValueError, "no input 'more'"),
        (None, {"ids": IDS[0], "mask": MASK}, ValueError, r"'ids' has shape \[4\], but the model takes \[batch, len"),
        (None, {"ids": IDS.astype(np.int32), "mask": MASK}, TypeError, "is int32, but the model takes int64"),
        (None, {"ids": [[0.5]], "mask": [[1]]}, ValueError, "is no int64"),
        (None, {"ids": None, "mask": MASK}, TypeError, "'ids' is NoneType"),
        (None, {"ids": IDS, "mask": MASK[:, :3]}, ValueError, r"Add of float32\[2, 2, 4, 4\]"),
        (None, [IDS, MASK], TypeError, "must be a dict"),
        ("y", {"ids": IDS, "mask": MASK}, TypeError, "list of names"),
        (["z"], {"ids": IDS, "mask": MASK}, ValueError, "no output 'z'"),
    ],
)
def test_a_wrong_call_is_explained(names, feeds, error, message):
    with pytest.raises(error, match=message):
        InferenceSession(encoder()).run(names, feeds)


@pytest.mark.parametrize("index", [3, -4, 2**32, -(2**63)])
@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("call", ["Gather(x, i)", "GatherElements(x, i)", "GatherND(x, i)", "ScatterND(x, i, row)"])
def test_an_index_out_of_range_is_an_error(call, is_constant, index):
    indices = {"i": np.array([[index]])}
    inputs, weights = ("", indices) if is_constant else (", int64[1, 1] i", {})
    session = InferenceSession(
        model_of(f"(float[3, 4] x{inputs}) => (y) {{ y = {call} }}", row=floats(1, 4), **weights)
    )
    with pytest.raises(IndexError, match="out of"):
        session.run(None, {"x": floats(3, 4)} | ({} if is_constant else indices))
