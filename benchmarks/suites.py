"""The layer-by-layer suites: which problems, in which layouts, against which peer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from benchmarks.layer_lists import Layer, from_text
from lanewise.cli.problem_strings import Options
from lanewise.cli.workloads import LAYOUTS
from lanewise.core.layout import parse_layout
from lanewise.core.problems import Problem


@dataclass(frozen=True)
class Suite:
    summary: str
    drivers: tuple[str, ...]
    layouts: tuple[str, ...] = LAYOUTS
    selects: Callable[[Problem], bool] = lambda problem: True
    # "best" lets oneDNN choose every layout beside our channels-last; "plain" holds it to our activations' layout.
    # "faster" is whichever wins of "best" and "pytorch". "f32" is lanewise itself, in float32.
    peer: Literal["best", "plain", "pytorch", "faster", "f32"] = "plain"
    target: str | None = None
    types: tuple[tuple[str, int | None], ...] = (("f32", None),)  # each as --dtype and --group-size take it
    layers: Callable[[bool], Iterable[Layer]] | None = None  # given --held-out, in place of the general lists
    ranks: bool = False  # takes quick turns, times the worst cases again, and lists them first


def _decoding_layers(held_out: bool) -> Iterable[Layer]:
    texts = ("mb1ic3072oc8192", "mb1ic5632oc2048") if held_out else ("mb1ic4096oc4096",)
    return (from_text(("ip",), text, Options()) for text in texts)


def _is_dense(problem: Problem) -> bool:
    return problem.driver != "conv" or problem.groups == 1


def _is_1x1(problem: Problem) -> bool:
    return all(axis.kernel == 1 for axis in problem.axes)


def _has_fixed_window(problem: Problem) -> bool:
    return problem.kind != "adaptive"


def _is_blocked(problem: Problem) -> bool:
    return any(parse_layout(tag, len(problem.shape)).blocks for tag in (problem.source, problem.destination))


def _kind_of_network(problem: Problem) -> str:
    """oneDNN is far slower at a GRU that resets first than at PyTorch's, so those would flatter a mean."""
    if problem.network.cell == "gru":
        return "reset first"
    return "small" if problem.batch <= 4 and problem.network.hidden_size <= 320 else "large"


def _networks(summary: str, kind: str) -> Suite:
    return Suite(f"{summary}, against oneDNN", ("rnn",), selects=lambda problem: _kind_of_network(problem) == kind)


_DENSE = Suite(
    "dense Conv on channels-last, and Linear, against oneDNN's best",
    ("conv", "ip"),
    ("nhwc",),
    _is_dense,
    peer="best",
)

_BLOCKED = Suite("reorders to and from blocked layouts against oneDNN", ("reorder",), selects=_is_blocked)

_NORMS = Suite("softmax, norms and GELU against oneDNN", ("softmax", "lnorm", "gnorm", "bnorm", "eltwise"))

SUITES = {
    "dense": _DENSE,
    "nchw-1x1": Suite(
        "1x1 Conv against oneDNN, both on NCHW",
        ("conv",),
        ("nchw",),
        lambda problem: _is_dense(problem) and _is_1x1(problem),
    ),
    "nchw": Suite(
        "the other dense Conv against oneDNN, both on NCHW",
        ("conv",),
        ("nchw",),
        lambda problem: _is_dense(problem) and not _is_1x1(problem),
    ),
    "depthwise": Suite(
        "depthwise and grouped Conv against oneDNN in the same layout",
        ("conv",),
        selects=lambda problem: not _is_dense(problem),
    ),
    "pool-nchw": Suite("pooling against oneDNN, both on NCHW", ("pool",), ("nchw",), _has_fixed_window),
    "pool-nhwc": Suite("pooling against oneDNN, both on NHWC", ("pool",), ("nhwc",), _has_fixed_window),
    "reorder": Suite(
        "reorders between plain layouts against oneDNN", ("reorder",), selects=lambda problem: not _is_blocked(problem)
    ),
    "blocked": _BLOCKED,
    "blocked-avx2": replace(_BLOCKED, summary="the blocked suite with both sides held to AVX2", target="avx2"),
    "functions": Suite(
        "the one-call functions against PyTorch eager", ("conv", "ip", "matmul", "pool"), peer="pytorch"
    ),
    "avx2": replace(_DENSE, summary="the dense suite with both sides held to AVX2", target="avx2"),
    "bf16": replace(_DENSE, summary="the dense suite in bf16, in and out", types=(("bf16", None),)),
    "int8": replace(
        _DENSE,
        summary="the dense suite with quantised input, weights and output",
        types=(("u8:s8:u8", None), ("s8:s8:u8", None)),
    ),
    "4-bit": Suite(
        "one row times 4-bit weights in groups, against our own f32",
        ("ip",),
        peer="f32",
        types=(("f32:s4:f32", 128), ("f32:s4:f32", 32)),
        layers=_decoding_layers,
    ),
    "16-bit-avx2": replace(
        _DENSE,
        summary="bf16 and f16 products held to AVX2, against our own f32 there",
        drivers=("conv", "ip", "matmul"),
        peer="f32",
        target="avx2",
        types=(("bf16", None), ("f16", None)),
    ),
    "rnn-small": _networks("LSTM and GRU, batch 1 to 4 and 128 to 320 wide", "small"),
    "rnn-large": _networks("larger LSTM and GRU", "large"),
    "rnn-reset-first": _networks("GRUs that reset the state before its product", "reset first"),
    "norms": _NORMS,
    "norms-pytorch": replace(_NORMS, summary="the same, as one-call functions, against PyTorch", peer="pytorch"),
    "reduction": Suite("reduce against the faster of oneDNN and PyTorch", ("reduction",), peer="faster"),
    "attention": Suite(
        "attention over 128 to 4,096 tokens against PyTorch's fused kernel",
        ("attention",),
        selects=lambda problem: problem.queries > 1,
        peer="pytorch",
    ),
    "decoding": Suite(
        "attention for one query against PyTorch's fused kernel",
        ("attention",),
        selects=lambda problem: problem.queries == 1,
        peer="pytorch",
    ),
    "deconv": Suite("ConvTranspose against the faster of oneDNN and PyTorch", ("deconv",), peer="faster"),
    "resampling": Suite("interpolate against the faster of oneDNN and PyTorch", ("resampling",), peer="faster"),
}
