"""Every operator through every interface, in each type, layout and size, with the worst ratios first."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

import lanewise as lw
from benchmarks import side_by_side, survey_shapes
from benchmarks.contest import Contestant, Faster, Pace, Peer, check
from benchmarks.layer_lists import Layer
from benchmarks.onednn.peer import OneDNN
from benchmarks.report import Report
from benchmarks.scoreboard import Heat, Scoreboard
from lanewise.cli.problem_strings import variant
from lanewise.cli.workloads import LAYOUTS, Workload
from lanewise.core.problems import Types, has_layout, has_weights

_FLOATS = ("f32", "bf16", "f16", "f64")
_BYTES = {"conv": "u8:s8:u8", "depthwise": "u8:s8:u8", "ip": "u8:s8:u8", "pool": "u8", "reorder": "u8", "concat": "u8"}
_INTERFACES = {
    "function": _FLOATS,
    "layer": (*_FLOATS, *_BYTES.values()),
    "jit": ("f32", "bf16"),
    "torch": ("f32", "bf16"),
    "onnx": ("f32",),
}
"""Each with its types. `layer` is the function with `out=` for an operator that has no layer."""


class Case(NamedTuple):
    layer: Layer
    layout: str
    types: Types
    interface: str
    family: str
    label: str
    repeats: int = 1


def cases(held_out: bool) -> Iterator[Case]:
    for operator, size in itertools.product(survey_shapes.OPERATORS, survey_shapes.SIZES):
        for dtype, layout in itertools.product(filter(None, (*_FLOATS, _BYTES.get(operator))), LAYOUTS):
            layer = survey_shapes.draw(operator, size, Random(f"{operator} {size} {dtype} {layout} {held_out}"))
            types = Types.read(dtype, has_weights(layer.problem))
            for interface in (name for name, dtypes in _INTERFACES.items() if dtype in dtypes):
                if interface == "onnx" and layout != LAYOUTS[0]:
                    continue
                family = f"{operator} {interface} {dtype}"
                words = family, size, has_layout(layer.problem) and layout, variant(layer.problem), layer.text
                yield Case(layer, layout, types, interface, family, " ".join(filter(None, words)))


def run(chosen: Sequence[Case], report: Report, pace: Pace) -> None:
    from benchmarks.pytorch import PyTorch  # takes seconds to import

    threads = lw.get_num_threads()
    eager = PyTorch(threads)
    both = Faster(OneDNN(threads, None, free_layouts=True), eager)
    with both.scope():
        report.heading(both.name)
        Scoreboard(report, pace).rank(chosen, functools.partial(_heat, eager, both))


@functools.lru_cache(maxsize=1)
def _workload(layer: Layer, layout: str, types: Types) -> Workload:
    return Workload(layer.problem, layout, types=types)


def _heat(eager: Peer, both: Peer, case: Case) -> Heat:
    """A function packs its weights and allocates at each call, and so does only PyTorch."""
    workload = _workload(case.layer, case.layout, case.types)
    expected = side_by_side.expected_of(workload)
    if case.interface in ("torch", "onnx"):
        from benchmarks import survey_frameworks  # takes seconds to import

        build = survey_frameworks.compiled if case.interface == "torch" else survey_frameworks.exported
        ours, *theirs = build(eager, workload)
        check(ours, expected, side_by_side.peer_bound(workload))  # its parameters are PyTorch's
        return Heat(ours, side_by_side.right_ones(theirs, workload, expected), None)
    if case.interface == "jit":
        ours = _jitted(workload)
        check(ours, expected, workload.recipe.bound)
    else:
        ours = side_by_side.checked_call(workload, expected, one_call=case.interface == "function")
    theirs = (eager if case.interface == "function" else both).contestants(workload)
    return Heat(ours, side_by_side.right_ones(theirs, workload, expected), None)


def _jitted(workload: Workload) -> Contestant:
    """Weights are constants, and the other operands are arguments."""
    recipe = workload.recipe
    count = 1 if recipe.layer else len(recipe.operands)
    arguments, constants = workload.arguments[:count], workload.arguments[count:]
    jitted = lw.jit(lambda *given: recipe.function(*given, *constants, **({} if recipe.gather else workload.options)))
    call = functools.partial(jitted, *arguments)
    return Contestant("lanewise", call, functools.partial(workload.result_of, call))
