"""What can be known of the RVV kernels without a board: counted instructions, spills and modelled cycles.

It prints the table in docs/riscv.md.
"""

import argparse
import math
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

import lanewise as lw
from benchmarks import modelled_cycles
from lanewise.api.counting import count_instructions
from lanewise.cli import resnet50
from lanewise.cli.data import relative_error
from lanewise.cli.problem_strings import parse
from lanewise.cli.workloads import LAYOUTS, Workload
from lanewise.core.problems import ConvProblem, Problem
from lanewise.runtime.toolchain import MissingToolError
from lanewise.targets import TARGETS, is_emulated
from tests.support import assembly

_ANY_SPILL = re.compile("Spill|Reload")
_STRICT = "strict"
_LEGEND = """
Instructions are counted under qemu over a whole call on one thread, per multiply-add (per output for the pool).
Spills are the stores and reloads in all innermost loops, as vector + scalar. Cycles are per multiply-add of
the main inner loop alone, and are modelled, not measured. None of these figures is a time."""


class Figures(NamedTuple):
    instructions: str
    spills: str
    cycles: str


def cases() -> Iterator[tuple[str, Problem, str]]:
    """Each has a label, a problem and a layout."""
    for problem in (entry.problem for entry in resnet50.layers()):
        if isinstance(problem, ConvProblem) and (axis := problem.axes[0]).kernel == 1:
            label = f"1×1 {problem.in_channels}→{problem.out_channels} on {axis.size}²"
            stride = f", stride {axis.stride}" if axis.stride > 1 else ""
            yield from ((f"{label}{stride}, {layout}", problem, layout) for layout in LAYOUTS)
    yield "Linear 128×768×768", parse("ip", "mb128ic768oc768").problem, "nchw"
    for label in ("3×3 64→64 on 56², nhwc", f"3×3 64→64 on 56², nhwc, {_STRICT}"):
        yield label, parse("conv", "mb1ic64ih56oc64kh3ph1").problem, "nhwc"
    yield "max pool 3×3 of 64 on 112², stride 2, nchw", parse("pool", "mb1ic64ih112kh3sh2ph1").problem, "nchw"


def figures_of(workload: Workload, core: str) -> Figures:
    target, out = TARGETS[f"rvv{modelled_cycles.CORES[core]}"], workload.new_output()
    if not is_emulated(target):
        sys.exit(f"this CPU runs {target.name} itself, so `lanewise demo` gives real times")
    with lw.target(target.name):
        count = count_instructions(workload.prepared_call(out))
        loops = assembly.innermost_loops(assembly.lines_of(workload.layer.assembly(workload.arrays[0])))
    if (error := relative_error(out, workload.expected())) > workload.recipe.bound:
        sys.exit(f"{workload.problem} is WRONG on {target.name}: its error is {error:.1e}")

    spills = assembly.matching(_ANY_SPILL, [line for loop in loops for line in loop])
    vector_spills = len(assembly.matching(assembly.VECTOR_SPILL, spills))
    main_loop = max(loops, key=lambda loop: (_multiplies(loop), len(loop)))
    cycles = "–"
    if (mca := modelled_cycles.find_mca()) and (multiply_adds := _multiplies(main_loop) * target.lanes):
        cycles = f"{modelled_cycles.cycles_per_iteration(mca[0], core, target, main_loop) / multiply_adds:.3f}"
    work = getattr(workload.problem, "multiply_adds", math.prod(out.shape))
    return Figures(f"{count / work:.3f}", f"{vector_spills}+{len(spills) - vector_spills}", cycles)


def _multiplies(loop: list[str]) -> int:
    return len(assembly.matching(assembly.VECTOR_MULTIPLY, loop))


def _print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.riscv", description=__doc__)
    parser.add_argument("text", nargs="?", default="", help="keep the rows whose label holds this text")
    text = parser.parse_args().text
    if not (chosen := [case for case in cases() if text in case[0]]):
        parser.error(f"no label holds {text!r}; try 1×1, nhwc, Linear or pool")

    cores = modelled_cycles.CORES
    headings = [
        *(f"Instructions, VLEN {vlen}" for vlen in cores.values()),
        *(f"Spills, {vlen}" for vlen in cores.values()),
        *(f"Modelled cycles, {core}" for core in cores),
    ]
    _print_row("Layer", *headings)
    _print_row("---", *["--:"] * len(headings))
    for label, problem, layout in chosen:
        workload = Workload(problem, layout)
        with lw.precision(_STRICT if label.endswith(_STRICT) else "default"):
            by_core = [figures_of(workload, core) for core in cores]
        _print_row(label, *(cell for kind in zip(*by_core, strict=True) for cell in kind))
    print(_LEGEND)
    mca = modelled_cycles.find_mca()
    print(f"The models are those of llvm-mca {mca[1]}." if mca else modelled_cycles.HOW_TO_GET)


if __name__ == "__main__":
    try:
        main()
    except MissingToolError as error:
        sys.exit(str(error))
