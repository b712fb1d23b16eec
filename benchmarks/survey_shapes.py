"""Draws a problem of each operator at a tiny, a usual or ten times the usual size."""

from random import Random

from benchmarks.layer_lists import Layer, from_text
from benchmarks.random_shapes import draw_width, feature_map, log_uniform
from lanewise.cli.problem_strings import Options

SIZES = ("tiny", "usual", "large")
_MOST_USUAL_MULTIPLY_ADDS = 5e8

_IMAGE = "mb{n}ic{c}_ih{h}_iw{w}"
_PLANES = "{n}x{c}x{h}x{w}"
_FILTERS = "mb{n}ic{c}oc{o}_ih{h}kh{k}sh{s}ph{p}_iw{w}kw{k}sw{s}pw{p}"
_FUNCTIONS = ("relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "exp", "log", "erf", "hardswish", "mish", "sqrt")

# Each operator's driver, its templates, and the choices for its options.
OPERATORS: dict[str, tuple[str, tuple[str, ...], dict[str, tuple[object, ...]]]] = {
    "conv": ("conv", (_FILTERS,), {}),
    "depthwise": ("conv", ("g{c}mb{n}ic{c}oc{c}_ih{h}kh{wide}sh{s}ph1_iw{w}kw{wide}sw{s}pw1",), {}),
    "deconv": ("deconv", ("mb{n}ic{c}oc{o}_ih{h}kh2sh2", "mb{n}ic{c}oc{o}_ih{h}kh4sh2ph1"), {}),
    "ip": ("ip", ("mb{rows}ic{width}oc{columns}",), {}),
    "matmul": ("matmul", ("{heads}x{length}x{size}:{heads}x{size}x{length}", "{rows}x{width}:{width}x{columns}"), {}),
    "pool": ("pool", ("mb{n}ic{c}_ih{h}kh2sh2", "mb{n}ic{c}_ih{h}kh3sh{s}ph1"), {"alg": ("max", "avg_p", "avg_np")}),
    "adaptive": ("pool", ("mb{n}ic{c}_ih{h}oh1", "mb{n}ic{c}_ih{h}oh3"), {"alg": ("adaptive",)}),
    "resampling": ("resampling", ("mb{n}ic{c}_ih{h}oh{twice}",), {"alg": ("nearest", "linear")}),
    "reorder": ("reorder", (_PLANES,), {"stag": ("abx", "axb"), "dtag": ("abx", "axb")}),
    "concat": ("concat", (_PLANES + ":{n}x{o}x{h}x{w}",), {}),
    "shuffle": ("shuffle", ("{n}x{even}x{h}x{w}",), {"groups": (2, 4)}),
    "eltwise": ("eltwise", (_PLANES, "{rows}x{width}"), {"alg": _FUNCTIONS}),
    "binary": (
        "binary",
        (f"{_PLANES}:{_PLANES}", _PLANES + ":1x{c}x1x1", "{rows}x{width}:1x{width}", "{rows}x{width}:{rows}x1"),
        {"alg": ("add", "mul", "div", "maximum")},
    ),
    "reduction": (
        "reduction",
        tuple(f"{_PLANES}:{kept}" for kept in ("{n}x{c}x1x1", "{n}x1x{h}x{w}", "1x{c}x1x1", "{n}x{c}x{h}x1")),
        {"alg": ("sum", "mean", "max", "norm")},
    ),
    "softmax": ("softmax", ("{rows}x{width}", _PLANES), {"alg": ("softmax", "logsoftmax"), "axis": (1, -1)}),
    "lnorm": ("lnorm", ("{rows}x{width}",), {"alg": ("layer", "rms")}),
    "gnorm": ("gnorm", ("g4mb{n}ic{even}_ih{h}_iw{w}",), {}),
    "bnorm": ("bnorm", (_IMAGE,), {"alg": ("inference", "training")}),
    "lrn": ("lrn", (_IMAGE,), {}),
    "attention": ("attention", ("mb1h{heads}_q{length}_d{size}", "mb1h{heads}_q1k{length}_d{size}"), {}),
    "rnn": ("rnn", ("t{steps}mb{n}sic{state}",), {"alg": ("lstm", "lbr_gru", "tanh")}),
}


def _tiny(random: Random) -> dict[str, int]:
    few = {name: random.randint(2, 12) for name in ("c", "o", "rows", "length", "steps")}
    short = {name: random.randint(8, 40) for name in ("width", "columns", "size", "state")}
    return {**few, **short, "n": 1, "h": random.randint(5, 9), "w": random.randint(5, 9), "heads": 2}


def _usual(random: Random) -> dict[str, int]:
    n, c, h, w = feature_map(random)
    image = {"n": min(n, 2), "c": c, "h": h, "w": w, "o": draw_width(random, c / 3, c * 2)}
    matrices = {name: draw_width(random, 128, 3072) for name in ("width", "columns")}
    heads = {
        "heads": random.choice((4, 8, 12)),
        "length": log_uniform(random, 32, 512),
        "size": draw_width(random, 32, 96),
    }
    sequences = {"steps": log_uniform(random, 10, 100), "state": draw_width(random, 64, 512)}
    return {**image, **matrices, **heads, **sequences, "rows": log_uniform(random, 1, 512)}


def draw(operator: str, size: str, random: Random) -> Layer:
    driver, templates, choices = OPERATORS[operator]
    while True:
        values, kernel = _tiny(random) if size == "tiny" else _usual(random), random.choice((1, 1, 3, 3, 5))
        values |= {"k": kernel, "p": kernel // 2, "s": random.choice((1, 1, 2)), "wide": random.choice((3, 3, 5))}
        values |= {"even": -(-values["c"] // 4) * 4, "twice": 2 * values["h"]}
        template = random.choice(templates)
        options = Options(**{name: random.choice(each) for name, each in choices.items()})
        usual = from_text((driver,), template.format_map(values), options)
        if getattr(usual.problem, "multiply_adds", 0) <= _MOST_USUAL_MULTIPLY_ADDS:
            break
    values |= {name: 10 * values[name] for name in ("n", "rows", "heads")}
    return from_text((driver,), template.format_map(values), options) if size == "large" else usual
