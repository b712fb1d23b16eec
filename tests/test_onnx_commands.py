"""`lanewise run` and `lanewise export`."""

import itertools
import json
import shlex

import numpy as np
import onnx
import pytest
from support.c_programs import build_program, run_program
from support.onnx_models import classifier, encoder, floats, looping, tokens

from lanewise.api import machine
from lanewise.cli import main, models
from lanewise.onnx import InferenceSession

IMAGE = floats(1, 3, 5, 9)
PROGRAM = """#include "net.h"
static float x[lw_net_in_x_SIZE], y[lw_net_out_y_SIZE], features[lw_net_out_features_SIZE];
int main(void) {
    for (int i = 0; i < lw_net_in_x_SIZE; i++) x[i] = i % 7 - 3;
    lw_net_handle *net;
    if (lw_net_create(&net, "net.weights", 2) || lw_net_run(net, x, y, features)) return 1;
    for (int i = 0; i < lw_net_out_y_SIZE; i++) printf("%.9g ", y[i]);
    lw_net_destroy(net);
}"""


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(machine, "measure_peak_gflops", lambda dtype: 100.0)
    monkeypatch.setattr(machine, "measure_copy_bandwidth", lambda nbytes: 10.0)
    monkeypatch.setattr(models, "time_alternately", lambda calls, turn_seconds: dict.fromkeys(calls, 1e-3))
    for build in (classifier, encoder, looping):
        onnx.save(build(), f"{build.__name__}.onnx")
    np.save("image.npy", IMAGE)
    np.savez("tokens.npz", **tokens(2, 4))

    def command(line, status=0):
        got, (out, err) = main(shlex.split(line)), capsys.readouterr()
        assert got == status, err
        return err if status else json.loads(out) if "--json" in line else out

    return command


@pytest.mark.parametrize(
    ("build", "given", "feeds"),
    [
        (classifier, "image.npy", {"x": IMAGE}),
        (classifier, "x=image.npy", {"x": IMAGE}),
        (encoder, "tokens.npz", tokens(2, 4)),
    ],
)
def test_run_reads_and_writes_arrays(command, build, given, feeds):
    assert "output y" in command(f"run {build.__name__}.onnx -i {given} -o out.npz")
    with np.load("out.npz") as saved:
        assert np.array_equal(saved["y"], InferenceSession(build()).run(None, feeds)[0])


@pytest.mark.parametrize("sizes", ["--size batch=2 --size length=4", "--shape 2x4", "--shape ids=2x4"])
def test_run_generates_what_no_file_gives(command, sizes):
    record = command(f"run encoder.onnx {sizes} --json")
    assert [each["shape"] for each in record["inputs"] + record["outputs"]] == [[2, 4], [2, 4], [2, 4, 16]]


def test_a_profile_rates_each_step_and_makes_a_trace(command, tmp_path):
    steps = command("run classifier.onnx -i image.npy --trace trace.json --json")["steps"]
    [conv] = [step for step in steps if step["name"].startswith("Convolution")]
    assert conv["share"] == pytest.approx(2 * 8 * 27 * 45 / conv["seconds"] / 100e9)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(event["name"], event["ph"]) for event in events] == [(step["name"], "X") for step in steps]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(events))
    assert "GFLOP/s" in command("run classifier.onnx -i image.npy --profile")
    assert "ArgMax" in command("run looping.onnx --profile --explain")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.onnx", "absent.onnx"),
        ("run image.npy", "not an ONNX file"),
        ("run classifier.onnx -i encoder.onnx", "not a .npy"),
        ("run classifier.onnx -i tokens.npz", "no input 'ids'"),
        ("run encoder.onnx -i image.npy", "takes int64"),
        ("run classifier.onnx --size depth=2", "--size"),
        ("run classifier.onnx --shape 1x4x5x5", "the model takes"),
        ("run classifier.onnx -o out.npy", "must end in .npz"),
        ("export looping.onnx -o out", "ArgMax, If, Loop"),
        ("export classifier.onnx -o out --name 1st", "name is '1st'"),
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(command, tmp_path, line, message):
    before = set(tmp_path.iterdir())
    [said] = command(line, status=2).splitlines()
    assert message in said
    assert set(tmp_path.iterdir()) == before


def test_an_exported_model_runs_from_c_on_risc_v(command, tmp_path):
    command("export classifier.onnx --shape 1x3x5x9 --target rvv128 --name net -o .")
    printed = run_program(build_program(tmp_path, "rvv128", PROGRAM, "net.o"), "rvv128")
    x = np.arange(IMAGE.size, dtype=np.float32).reshape(IMAGE.shape) % 7 - 3
    expected = InferenceSession(classifier()).run(["y"], {"x": x})[0]
    np.testing.assert_allclose(np.float32([printed.split()]), expected, atol=1e-5)
