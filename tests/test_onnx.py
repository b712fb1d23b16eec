"""Sessions, used as ONNX Runtime's are."""

import copy
import gc
import pickle
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from support.onnx_models import (
    EXAMPLES,
    assert_agrees,
    assigning,
    classifier,
    encoder,
    floats,
    model_of,
    quantized,
    tokens,
)

import lanewise as lw
import lanewise.onnx as ort
from lanewise.onnx import Backend, InferenceSession, payloads, stages

IMAGE = {"x": floats(1, 3, 5, 9)}


def step_names(session, feeds):
    return [step.name.split()[0] for step in session.profile(feeds, repeats=1)]


@pytest.mark.parametrize("build", EXAMPLES)
def test_a_session_follows_the_sizes_of_its_feeds(build):
    model = build()
    session = InferenceSession(model)
    for size in (1, 3, 1):
        assert_agrees(model, EXAMPLES[build](size), session)


def test_a_model_runs_as_risc_v_code():
    session = InferenceSession(classifier())
    with lw.target("rvv128"):
        assert_agrees(classifier(), IMAGE, session)
        assert "rvv128" in session.explain(IMAGE)


def test_spelled_out_layers_are_recognised():
    names = step_names(InferenceSession(encoder()), tokens(2, 4))
    assert {"ScaledDotProduct", "LayerNorm"} <= set(names)
    assert "numpy" not in names


def test_a_quantised_convolution_multiplies_bytes():
    steps = InferenceSession(quantized()).profile(EXAMPLES[quantized](1), repeats=1)
    assert [step.dtype for step in steps if step.multiply_adds] == ["uint8"]


def test_indices_that_follow_from_shapes_need_no_numpy_step():
    assert "numpy" not in step_names(InferenceSession(assigning()), {"x": floats(3, 4)})


def test_a_numpy_step_follows_both_shapes_and_values():
    model = model_of(
        """(int64[n] x) => (int64[n] y) <int64 zero = {0}, int64 one = {1}> {
            count = Size(x)
            ramp = Range(zero, count, one)
            y = Add(x, ramp)
        }"""
    )
    session, x = InferenceSession(model), np.arange(4)
    for size in (3, 3, 4, 3):
        x += 2**40
        assert_agrees(model, {"x": x[:size]}, session, tolerance=0)


def test_a_program_for_onnx_runtime_runs_with_another_import(tmp_path, set_threads):
    set_threads(2)
    onnx.save(classifier(), tmp_path / "model.onnx")
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [("CUDAExecutionProvider", {"device_id": 0}), *ort.get_available_providers()]
    session = ort.InferenceSession(
        tmp_path / "model.onnx", sess_options=options, providers=providers, enable_fallback=0
    )
    [declared] = session.get_inputs()
    assert (declared.name, declared.type, declared.shape) == ("x", "tensor(float)", ["batch", 3, "height", "width"])
    assert [each.name for each in session.get_outputs()] == ["y", "features"]
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_modelmeta().graph_name == "model"
    assert session.run(output_names=["y"], input_feed=IMAGE, run_options=ort.RunOptions())[0].shape == (1, 5)
    large = {"x": floats(8, 3, 64, 64)}
    assert session.explain(large) != InferenceSession(classifier()).explain(large)
    set_threads(1)
    assert session.explain(large) == InferenceSession(classifier()).explain(large)


def test_outputs_come_as_they_are_asked_for_and_share_no_memory():
    session = InferenceSession(classifier().SerializeToString())
    y, features = session.run([], IMAGE)
    first, second, third = session.run(("features", "y", "features"), IMAGE)
    np.testing.assert_allclose(np.hstack([first, second, third]), np.hstack([features, y, features]), 1e-6)
    assert not np.shares_memory(first, third)
    assert len(session.run({"y": 0}.keys(), IMAGE)) == 1


def test_changing_a_result_changes_nothing_else():
    model = model_of(
        "(float[n] x) => (float[n] y, int64[1] shape, float[20] w) { y = Identity(x) shape = Shape(x) }", w=floats(20)
    )
    session, x = InferenceSession(model), floats(3)
    for result in session.run(None, {"x": x}):
        result[...] = 7
    assert np.array_equal(x, floats(3))
    assert_agrees(model, {"x": x}, session, tolerance=0)


@pytest.mark.parametrize(
    "view", [np.ndarray.tolist, np.asfortranarray, lambda x: x.astype(">f4"), lambda x: x[..., ::-1].copy()[..., ::-1]]
)
def test_a_feed_may_be_a_list_or_any_view(view):
    session = InferenceSession(model_of("(float[2, 3] x) => (float[2, 3] y) { y = Relu(x) }"))
    assert np.array_equal(session.run(None, {"x": view(floats(2, 3))})[0], floats(2, 3).clip(0))


def test_an_initializer_that_is_an_input_may_be_overridden():
    session = InferenceSession(model_of("(float[9] x, float[9] w) => (float[9] y) { y = Add(x, w) }", w=floats(9)))
    assert [each.name for each in session.get_inputs()] == ["x"]
    assert np.array_equal(session.run(None, {"x": floats(9), "w": -floats(9)})[0], np.zeros(9))
    assert np.array_equal(session.run(None, {"x": floats(9)})[0], 2 * floats(9))


def test_a_model_may_define_functions():
    model = model_of(
        """(float[n] x) => (float[n] y) { y = own.Leak<slope = 0.25>(x) }
        <domain: "own", opset_import: ["" : 18]>
        Leak<slope>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    )
    assert np.array_equal(Backend.prepare(model).run([np.float32([-4, 4])])["y"], [-1, 4])


def test_the_backend_runs_a_single_node():
    assert Backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [np.float32([2])])[0].tolist() == [-2]


@pytest.fixture(params=["memory", "disk", "no disk"])
def wide(request, monkeypatch, tmp_path):
    """A model with a weight that is large enough to wait on disk, and each place where it may wait."""
    if request.param != "memory":
        monkeypatch.setattr(payloads, "BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / ("absent" if request.param == "no disk" else "")))
    return model_of("(float[n, 300] x) => (float[n, 256] y) { y = MatMul(x, w) }", w=floats(300, 256))


@pytest.mark.parametrize("is_external", [False, True])
def test_a_session_and_its_copies_outlive_the_files(wide, tmp_path, is_external):
    onnx.save(copy.deepcopy(wide), tmp_path / "model.onnx", save_as_external_data=is_external, location="data")
    session = InferenceSession(tmp_path / "model.onnx")
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    for each in (session, pickle.loads(pickle.dumps(session)), copy.deepcopy(session)):
        assert_agrees(wide, {"x": floats(2, 300)}, each)


def test_a_weight_that_once_was_external_is_read(wide, tmp_path):
    onnx.save(copy.deepcopy(wide), tmp_path / "model.onnx", save_as_external_data=True)
    assert_agrees(wide, {"x": floats(2, 300)}, InferenceSession(onnx.load(tmp_path / "model.onnx")))


def test_a_large_weight_is_not_held_in_memory_until_it_is_packed():
    stored = model_of("(float[n, 2048] x) => (y) { y = MatMul(x, w) }", w=floats(2048, 2048)).SerializeToString()
    tracemalloc.start()
    InferenceSession(stored)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(stored) / 4


def test_threads_share_a_session_while_it_meets_new_shapes():
    session, alone = InferenceSession(encoder()), InferenceSession(encoder())
    feeds = [tokens(2, 4 + n % 3) for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda each: session.run(None, each)[0], feeds))
    for each, result in zip(feeds, results, strict=True):
        assert np.array_equal(result, alone.run(None, each)[0])


def test_plans_for_old_shapes_are_let_go(monkeypatch):
    monkeypatch.setattr(stages, "MAX_SPECIALISATIONS", 4)
    session = InferenceSession(model_of("(float[n] x) => (float[n] y) { y = Relu(x) }"))

    def plans_after(sizes):
        for size in sizes:
            session.run(None, {"x": floats(size)})
        gc.collect()
        return sum(type(each) is lw.graph.Compiled for each in gc.get_objects())

    assert plans_after(range(100, 110)) >= plans_after(range(110, 140))
