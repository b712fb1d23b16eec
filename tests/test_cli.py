"""The commands, run as a user would."""

import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
from support.targets import hide_qemu, hide_zig

import lanewise as lw
from lanewise.api import machine
from lanewise.cli import benching, main, resnet50
from lanewise.cli.drivers import DRIVERS
from lanewise.cli.problem_strings import Options, parse
from lanewise.cli.workloads import operations
from lanewise.core.problems import Types

CONV = "mb1ic3oc5ih6kh3ph1"
FURTHER_DRIVERS = [
    "deconv g2mb1ic4oc6ih3oh6kh3sh2ph1 --layout nhwc",
    "resampling mb1ic3iw10ow11 --alg linear --scale-factor 1.15 --layout nchw",
    "conv_input g2mb2ic4oc6ih6kh3sh2ph1 --layout nhwc",
    "conv_weight g2mb2ic4oc6ih6kh3sh2ph1 --layout nchw",
    "ip_input mb3ic4oc5",
    "ip_weight mb3ic4oc5",
    "pool_input mb1ic3ih7kh3sh2ph1 --alg max --layout nhwc",
    "resampling_input mb1ic3iw10ow11 --alg linear --scale-factor 1.15 --layout nchw",
    "concat 2x3x4:2x3x5 --axis 2 --layout nchw",
    "shuffle 2x6x3 --groups 3 --layout nhwc",
    "eltwise 3x20 --alg gelu_tanh --dtype bf16",
    "binary 3x20:1x20 --alg le",
    "reduction 3x4x20:3x1x20 --alg norm --p 3",
    "softmax 3x20 --alg logsoftmax --axis 0",
    "lnorm 2x3x20 --alg rms --axis 1",
    "gnorm g2mb1ic4iw9 --layout nchw",
    "bnorm mb2ic4ih3 --alg inference --layout nhwc",
    "lrn mb1ic7iw5ls3 --layout nchw",
    "attention mb1h4kh2q5k7d8v4 --mask causal+bool",
    "rnn l2t3mb2sic4slc5dhc6dic4 --alg lstm --direction concat --with-peephole true",
    "rnn t3mb2sic4 --alg lbr_augru --with-int8 true",
]


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def run_json(run):
    def run_json(*arguments, status=0):
        got, out, _ = run(*arguments, "--json")
        assert got == status, out
        return json.loads(out)

    return run_json


@pytest.fixture
def steady_machine(monkeypatch):
    """Every call takes a microsecond, against limits of 100 GFLOP/s and 10 GB/s."""
    monkeypatch.setattr(machine, "measure_peak_gflops", lambda dtype: 100.0)
    monkeypatch.setattr(machine, "measure_copy_bandwidth", lambda nbytes: 10.0)
    monkeypatch.setattr(benching, "time_alternately", lambda contestants: dict.fromkeys(contestants, 1e-6))


def test_info(run, run_json, steady_machine):
    threads = lw.get_num_threads()
    info = run_json("info", "--threads", 1)
    assert (info["threads"], info["peak_gflops"], lw.get_num_threads()) == (1, 100, threads)
    oldest = info["targets"][-1]
    assert f"{oldest}: " in run("info", "--target", oldest)[1]


def test_cache_fills_and_clears(tmp_path):
    def lanewise(*arguments):
        environment = {**os.environ, "LANEWISE_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-m", "lanewise", *arguments], env=environment, text=True)

    lanewise("check", "ip", "ic3oc4")
    cleared = json.loads(lanewise("cache", "--clear", "--json"))
    assert cleared["removed"] > 0 and cleared["entries"] == 0
    assert "0 kernels" in lanewise("cache")


@pytest.mark.parametrize(
    ("arguments", "ways"),
    [
        (("conv", CONV), ["nchw function", "nchw layer", "nhwc function", "nhwc layer"]),
        (("conv", CONV, "--layout", "nhwc", "--dtype", "f32"), ["nhwc function", "nhwc layer"]),
        (("ip", "ic3oc4"), ["function", "layer"]),
        (("matmul", "2x3x4:1x4x5"), ["function", "out="]),
        (("pool", "ic3iw7ow3", "--alg", "adaptive", "--layout", "nchw"), ["nchw function", "nchw out="]),
        (("reorder", "2x3x4x5", "--stag", "nhwc", "--dtag", "nchw"), ["function", "out="]),
    ],
)
def test_check_covers_each_way(run_json, arguments, ways):
    (result,) = run_json("check", *arguments)["results"]
    assert list(result["errors"]) == ways


@pytest.mark.parametrize(
    ("arguments", "bound"),
    [
        (("conv", CONV, "--layout", "nhwc", "--dtype", "bf16"), 1e-5),
        (("ip", "ic8oc4", "--dtype", "f64"), 1e-12),
        (("ip", "ic8oc4", "--dtype", "u8"), 0),
        (("ip", "ic8oc4", "--dtype", "s8:s8:u8"), 1e-5),
        (("ip", "ic70oc4", "--dtype", "f32:s4:f32", "--group-size", 32), 1e-5),
        (("ip", "ic8oc16", "--precision", "bf16"), 2**-6),
        (("matmul", "2x3:3x4", "--dtype", "f16:f16:f32"), 1e-5),
        (("pool", "ic3iw8kw2", "--layout", "nhwc", "--alg", "max", "--dtype", "s8"), 0),
        (("reorder", "2x3x40", "--dtype", "f32:s8"), 0),
    ],
)
def test_check_takes_types_and_precisions(run_json, arguments, bound):
    (result,) = run_json("check", *arguments)["results"]
    assert result["bound"] == bound


@pytest.mark.parametrize(("dtype", "peak"), [("f64", "f64"), ("bf16", "f32"), ("f16", "f32")])
def test_bench_measures_against_the_peak_that_the_target_has(run_json, steady_machine, dtype, peak):
    oldest = machine.describe()["targets"][-1]
    assert run_json("bench", "ip", "ic8oc4", "--dtype", dtype, "--target", oldest)["machine"]["peak_dtype"] == peak


@pytest.mark.parametrize("dtype", ["f64", "bf16", "u8"])
def test_each_peak_can_be_measured(monkeypatch, dtype):
    monkeypatch.setattr(machine, "_best_seconds", lambda work, budget: (work(), 1.0)[1])
    ratio = machine.measure_peak_gflops(machine.peak_dtype(Types.read(dtype, True))) / machine.measure_peak_gflops()
    assert ratio in {"f64": [0.5], "bf16": [1, 2], "u8": [1, 2, 4]}[dtype]


@pytest.mark.parametrize("arguments", FURTHER_DRIVERS, ids=lambda arguments: arguments.split()[0])
def test_each_driver_passes_and_replays_its_own_result(run_json, steady_machine, arguments):
    driver, *rest = arguments.split()
    assert run_json("check", driver, *rest)["passed"]
    (result,) = run_json("bench", driver, *rest)["results"]
    given = dict(zip(rest[1::2], rest[2::2], strict=True))
    assert {flag: result[flag[2:]] for flag in given} == given
    assert run_json("bench", driver, result["problem"], *rest[1:])["results"][0]["problem"] == result["problem"]


def test_the_tests_name_every_driver():
    assert {line.split()[0] for line in FURTHER_DRIVERS} | {"conv", "ip", "matmul", "pool", "reorder"} == set(DRIVERS)


def test_a_wrong_final_state_is_a_miss(run_json, monkeypatch):
    lstm = lw.lstm

    def forgetful(*arguments, **options):
        y, (h, c) = lstm(*arguments, **options)
        return y, (h, 0 * c)

    monkeypatch.setattr(lw, "lstm", forgetful)
    errors = run_json("check", "rnn", "t2mb1sic4", status=1)["results"][0]["errors"]
    assert errors["layer"] < 1e-5 < errors["function"]


def test_an_alg_may_have_the_name_that_benchdnn_gives_it(run_json):
    assert run_json("check", "rnn", "t2mb1sic4", "--alg", "VANILLA_LSTM")["results"][0]["alg"] == "lstm"


def test_check_covers_each_kind_of_pool(run_json):
    results = run_json("check", "pool", "mb9ic3iw7kw3pw1", "--mb", 1)["results"]
    assert [(result["alg"], result["bound"]) for result in results] == [
        ("max", 0),
        ("avg_p", 1e-5),
        ("avg_np", 1e-5),
    ]
    assert results[0]["problem"].startswith("mb1ic3")


def test_a_wrong_result_is_a_miss_and_is_not_timed(run, run_json, monkeypatch, steady_machine):
    monkeypatch.setattr(lw, "matmul", lambda a, b, out: np.matmul(a, b * 1.001, out=out))
    status, out, _ = run("check", "matmul", "2x3:3x4")
    assert status == 1 and "MISS" in out and "1.0e-03" in out
    assert "MISS" in run("bench", "matmul", "2x3:3x4")[1]
    assert run_json("bench", "matmul", "2x3:3x4", status=1)["results"][0]["seconds"] is None


def test_a_reorder_that_moves_nothing_is_a_miss(run_json, monkeypatch):
    monkeypatch.setattr(lw, "reorder", lambda x, layout, out: x)
    (result,) = run_json("check", "reorder", "2x3x4", status=1)["results"]
    assert result["errors"] == {"function": None, "out=": None}
    assert "not the layout asked for" in result["faults"][0]


def test_bench_weights_its_total(run_json, tmp_path, steady_machine):
    path = tmp_path / "shapes"
    path.write_text('mb10ic10oc50n"thrice*3"\nmb10ic10oc10\n')
    report = run_json("bench", "ip", "--batch", path)
    assert [result["rate"] for result in report["results"]] == pytest.approx([10, 2])
    assert report["totals"]["ip"] == pytest.approx({"seconds": 4e-6, "unit": "GFLOP/s", "rate": 8, "share": 0.08})


def test_bench_counts_bytes_read_and_written(run_json, steady_machine):
    (result,) = run_json("bench", "reorder", "5x10x10")["results"]
    assert (result["unit"], result["rate"], result["share"]) == ("GB/s", pytest.approx(4), pytest.approx(0.4))


@pytest.mark.parametrize("command", [("check",), ("bench", "--explain")])
def test_tables_fit_and_show_names_as_typed(run, command, steady_machine):
    status, out, err = run(*command, "conv", f"{CONV}n[/red]:cat:*2")
    assert (status, err) == (0, "")
    (row, *_) = (line for line in out.splitlines() if "[/red]:cat:" in line)
    assert len(row) <= 80 and "…" not in out


def test_bench_replays_verbose_lines(run_json, steady_machine):
    program = """
import lanewise as lw, numpy as np
x = np.ones((1, 4, 7, 7), np.float32)
lw.conv(x, np.ones((4, 2, 3, 3), np.float32), groups=2, padding="same", stride=2)
lw.avg_pool(x, 2, ceil_mode=True, count_include_pad=False)
lw.adaptive_avg_pool(x, 3)
lw.matmul(x, x[0, 0, 0])
lw.reorder(x, np.float16, layout="nhwc")
lw.reorder(np.arange(3))
lw.linear(x, lw.quantize(x[0, 0], np.int8, scale=np.ones((7, 2)), axis=1, group_size=4, zero_point=0))
lw.conv_transpose(x, np.ones((4, 2, 3, 3), np.float32), stride=2, output_padding=1)
lw.interpolate(x, scale_factor=1.5)
lw.softmax(x[0, 0, 0])
lw.group_norm(x, 2)
lw.reduce(x, "max", 1)
lw.attention(x, x, x, is_causal=True)
lw.gru(x[0], {"weight_ih_l0": np.ones((6, 7), np.float32), "weight_hh_l0": np.ones((6, 2), np.float32)})
with lw.precision("strict"):
    lw.linear(lw.Quantized(x.astype(np.uint8), 2), lw.Quantized(np.ones((3, 7), np.int8), 2))
"""
    environment = {**os.environ, "LANEWISE_VERBOSE": "1"}
    log = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    commands = [shlex.split(line, comments=True) for line in log.stderr.splitlines()]
    assert len(commands) == 16
    assert [" ".join(command[4:]) for command in (commands[7], commands[-1])] == [
        "--dtype f32:s8:f32 --group-size 4",
        "--dtype u8:s8:f32 --precision strict",
    ]
    for _, command, driver, problem, *flags in commands:
        assert run_json(command, driver, problem, *flags)["results"][0]["problem"] == problem


def test_demo(run, monkeypatch, steady_machine):
    last_layers = resnet50.layers()[-4:]
    monkeypatch.setattr(resnet50, "layers", lambda: last_layers)
    status, out, _ = run("demo")
    assert status == 0 and "of peak" in out and "of copy" in out and "4 of 4" in out


def test_check_leaves_out_large_problems_and_says_so(run, run_json):
    too_large_for_memory = "mb99999ic99999oc99999999"
    arguments = ("check", "ip", "mb2ic5oc10", "mb2ic5oc11", too_large_for_memory, "--max-operations", "1e2")
    report = run_json(*arguments)
    assert ([result["problem"] for result in report["results"]], report["left_out"]) == (["mb2ic5oc10"], 2)
    assert "Left out as too large: 2." in run(*arguments)[1]
    assert "Left out" not in run("check", "ip", "mb2ic5oc10")[1]


@pytest.mark.parametrize(
    ("driver", "text", "alg", "count"),
    [
        ("pool", "mb2ic3ih8kh2sh2", "max", 2 * 3 * 16 * 4),
        ("pool", "mb2ic3iw9ow4", "adaptive", 2 * 3 * 9),
        ("reorder", "2x3x4", "max", 24),
    ],
)
def test_operations_without_multiply_adds(driver, text, alg, count):
    assert operations(parse(driver, text, Options(alg=alg)).problem) == count


def test_info_on_an_emulated_target(run, run_json):
    info = run_json("info", "--target", "rvv1024")
    assert info["emulated"] and info["peak_gflops"] is None
    assert "rvv1024" in info["emulated_targets"] and not set(info["targets"]) & set(info["emulated_targets"])
    assert all(os.access(info["tools"][tool], os.X_OK) for tool in ("qemu-riscv64", "linker"))
    assert "GFLOP" not in run("info", "--target", "rvv1024")[1]


@pytest.mark.parametrize(
    ("arguments", "item", "items"),
    [
        (("conv", CONV), "multiply-add", 4860),
        (("matmul", "2x3:3x4"), "multiply-add", 24),
        (("pool", "mb1ic3ih8kh2sh2"), "output", 48),
        (("reorder", "2x3x4"), "output", 24),
    ],
)
def test_bench_counts_instructions_on_an_emulated_target(run, run_json, arguments, item, items):
    command = ("bench", *arguments, "--target", "rvv1024")
    report = run_json(*command)
    (result,) = report["results"]
    assert result["passed"] and "seconds" not in result and "not a time" in report["note"]
    assert (result["item"], result["items"]) == (item, items)
    assert result["instructions_per_item"] == result["instructions"] / items > 0
    table = run(*command)[1]
    assert f"{result['instructions']:,}" in table and item in table and "not a time" in table


def test_counts_are_weighted_and_an_empty_problem_has_no_ratio(run, run_json):
    command = ("bench", "ip", "mb2ic5oc10*3", "mb0ic5oc10", "--target", "rvv1024")
    report = run_json(*command)
    (thrice, empty), total = report["results"], report["totals"]["ip"]
    assert (total["instructions"], total["items"]) == (3 * thrice["instructions"] + empty["instructions"], 300)
    assert empty["instructions_per_item"] is None
    assert f"{total['instructions']:,}" in run(*command)[1]


def test_a_wrong_result_is_not_counted(run_json, monkeypatch):
    monkeypatch.setattr(lw, "matmul", lambda a, b, out: out)
    report = run_json("bench", "matmul", "2x3:3x4", "--target", "rvv1024", status=1)
    assert report["results"][0]["instructions"] is report["totals"]["matmul"]["instructions"] is None


def test_demo_on_an_emulated_target(run, monkeypatch):
    last_layers = resnet50.layers()[-3:]
    monkeypatch.setattr(resnet50, "layers", lambda: last_layers)
    status, out, _ = run("demo", "--target", "rvv1024")
    assert status == 0 and "not a time" in out and "3 of 3" in out and "of peak" not in out


@pytest.mark.parametrize(("hide", "remedy"), [(hide_qemu, "apt-get install"), (hide_zig, "pip install")])
def test_a_missing_tool_is_one_line(run, monkeypatch, hide, remedy):
    hide(monkeypatch)
    for command in (("check", "conv", CONV, CONV), ("bench", "conv", CONV), ("demo",)):
        status, out, err = run(*command, "--target", "rvv1024")
        assert (status, out, err.count("\n")) == (2, "", 1) and remedy in err
    status, out, _ = run("info", "--target", "rvv1024")
    assert status == 0 and "missing" in out and remedy in out


def test_the_demo_network_is_resnet_50():
    convolutions = [entry for entry in resnet50.layers() if entry.problem.driver == "conv"]
    assert (len(convolutions), sum(entry.repeats for entry in convolutions)) == (23, 53)
    multiply_adds = sum(entry.problem.multiply_adds * entry.repeats for entry in convolutions)
    assert multiply_adds == pytest.approx(4.09e9, rel=1e-3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("check",), "Missing argument"),
        (("check", "gemm", "1x1:1x1"), "'gemm' is not one of"),
        (("check", "conv"), "nothing to run"),
        (("check", "conv", "ic3"), "oc is missing"),
        (("check", "conv", "--batch", "no[/such]file"), "no[/such]file: No such file"),
        (("check", "conv", "--batch", os.devnull), "holds no problems"),
        (("check", "conv", CONV, "--stag", "nhwc"), "--stag does not apply to conv"),
        (("check", "reorder", "2x3", "--dtag", "nhwc"), "has 4 axes"),
        (("check", "conv", CONV, "--max-operations", 100), "the smallest problem has 4,860"),
        (("check", "conv", CONV, "--max-operations", "many"), "--max-operations"),
        (("bench", "conv", "mb99999ic99999oc99999ih99999kh1"), "GiB of memory"),
        (("bench", "conv", CONV, "--target", "z80"), "z80"),
        (("bench", "conv", CONV, "--threads", 0), "--threads"),
        (("bench", "conv", CONV, "--dtype", "f24"), "bf16"),
        (("bench", "conv", CONV, "--dtype", "u8:s8"), "source:weights:destination"),
        (("bench", "ip", "ic8oc8", "--group-size", 4), "needs quantised weights"),
        (("check", "softmax", "2x3", "--axis", 2), "from -2 to 1"),
        (("check", "softmax", "2x3", "--alg", "max"), "softmax has softmax, logsoftmax"),
        (("check", "conv", CONV, "--alg", "max"), "--alg does not apply"),
        (("check", "reduction", "2x3:2x2"), "or 1 in place"),
        (("check", "concat", "2x3:3x3"), "only along axis 1"),
        (("check", "rnn", "t2sic4dhc8"), "only with t1"),
        (("check", "rnn", "sic4", "--dtype", "s8"), "f64, f32, bf16 or f16"),
        (("check", "attention", "h4kh3q2d8"), "does not divide"),
        (("check", "resampling", "ic1iw4ow9", "--scale-factor", 2), "do not take the sizes"),
        (("check", "pool", "ic3iw4kw2", "--dtype", "s4"), "x is int4"),
        (("bench", "conv", CONV, "--precision", "low"), "strict"),
    ],
)
def test_an_error_is_one_line(run, arguments, cause):
    status, out, err = run(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
