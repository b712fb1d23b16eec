"""Reads the command line and starts the suites."""

import argparse
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import lanewise as lw
from benchmarks import (
    compiled_models,
    conversions,
    convolutions,
    first_result,
    format_tags,
    gradients,
    hardships,
    layer_lists,
    models,
    overheads,
    pullbacks,
    side_by_side,
    suites,
    survey,
)
from benchmarks.contest import QUICK, Pace, WrongResultError
from benchmarks.disturbance import BusyMachineError
from benchmarks.onednn.library import NotInstalledError
from benchmarks.report import Report
from benchmarks.scoreboard import Labelled
from benchmarks.suites import Suite
from lanewise.cli.problem_strings import Options

_PROBLEM_OPTIONS = ("mb", "alg", "stag", "dtag")
_SUITES = suites.SUITES | convolutions.SUITES | gradients.SUITES
_SUMMARIES = {
    **{name: suite.summary for name, suite in _SUITES.items()},
    "grad-lstm": "the pullback of an LSTM at batch 1 and 32, against oneDNN's backward pass",
    "grad-pytorch": "the pullbacks of norms, pools, attention, linear and activations, against PyTorch",
    "convolution": "each conv- suite but the sweep, in one run, which --chart draws",
    "survey": "every operator, interface, type, layout and size on drawn shapes, worst first",
    "conversions": "f32 to and from bf16, f16, s8 and f8, against the faster of oneDNN and PyTorch",
    "all-pairs": "conversions between every pair of types, out of cache, against a copy",
    "overheads": f"costs apart from arithmetic; --filter chooses among {', '.join(overheads.PARTS)}",
    "hardships": "subnormal weights, too many threads and a busy neighbour, beside oneDNN and PyTorch",
    "tags": "no timing: our buffer against oneDNN's, for each of its format tags",
    "models": "whole ONNX models, against the faster of ONNX Runtime and OpenVINO",
    "compile": "torch.compile with our back end, against eager PyTorch and Inductor",
    "first-result": "a model's first result, cold and warm, its peak memory, and MiniLM at new lengths",
    "resnet50": "the example's logits and time against PyTorch's",
}


def main() -> int:
    parser = _parser()
    arguments = parser.parse_intermixed_args()
    names = [word for word in arguments.words if word in _SUMMARIES or word == "all"]
    arguments.problems = [word for word in arguments.words if word not in names]
    if not names:
        parser.error(f"name a suite: {', '.join(_SUMMARIES)} or all")
    if arguments.chart and (arguments.untimed or names != ["convolution"]):
        parser.error("--chart draws a timed run of the convolution suite, named alone")
    if len(names) > 1 or names == ["all"]:
        return _run_each_in_its_own_process(names)

    if arguments.threads:
        lw.set_num_threads(arguments.threads)
    report = Report(names[0], arguments.json)
    try:
        _run(arguments, report)
    except WrongResultError as error:
        report.failure(report.suite, error)
    except (NotInstalledError, BusyMachineError) as error:
        sys.exit(str(error))
    except ModuleNotFoundError as error:
        sys.exit(f"{error}; run `make peers`")
    return int(report.failed)


def _run_each_in_its_own_process(names: list[str]) -> int:
    """oneDNN's instruction set is fixed for the life of a process."""
    rest = [word for word in sys.argv[1:] if word not in names]
    if "all" in names:
        names = [name for name in _SUMMARIES if name not in convolutions.CHARTED]
    commands = [[sys.executable, "-m", "benchmarks", name, *rest] for name in names]
    return max(abs(subprocess.call(command)) for command in commands)


def _run(arguments: argparse.Namespace, report: Report) -> None:
    pace = QUICK if arguments.quick else Pace()
    pace = pace._replace(rounds=0 if arguments.untimed else arguments.rounds or pace.rounds)
    if arguments.untimed and report.suite in ("resnet50", "overheads", "hardships", "first-result"):
        sys.exit(f"{report.suite}: --untimed does not apply")
    if report.suite == "resnet50":
        from benchmarks import resnet50  # takes seconds to import

        resnet50.run(report, pace)
    elif report.suite == "models":
        models.run(_sample(models.cases(arguments.held_out), arguments), report, pace)
    elif report.suite == "compile":
        compiled_models.run(_sample(compiled_models.cases(arguments.held_out), arguments), report, pace)
    elif report.suite == "hardships":
        hardships.run(report, pace)
    elif report.suite == "first-result":
        first_result.run(report, arguments.filter)
    elif report.suite in ("grad-lstm", "grad-pytorch"):
        listed = pullbacks.lstm_cases if report.suite == "grad-lstm" else pullbacks.autograd_cases
        pullbacks.run(_sample(listed(arguments.held_out), arguments), report, pace, arguments.dtype or "f32")
    elif report.suite == "tags":
        format_tags.run(report, arguments.filter)
    elif report.suite == "overheads":
        report.heading("PyTorch")
        for name, part in overheads.PARTS.items():
            if arguments.filter.search(name):
                part(report, pace)
    elif report.suite == "conversions":
        conversions.run_against_peers(_sample(conversions.main_cases(arguments.held_out), arguments), report, pace)
    elif report.suite == "all-pairs":
        conversions.run_against_copy(_sample(conversions.every_pair(arguments.held_out), arguments), report, pace)
    elif report.suite == "survey":
        survey.run(_sample(survey.cases(arguments.held_out), arguments), report, pace)
    elif report.suite == "convolution":
        _run_and_chart(arguments, report, pace)
    else:
        _run_layers(arguments, report, pace)


def _run_and_chart(arguments: argparse.Namespace, report: Report, pace: Pace) -> None:
    if arguments.chart:
        from benchmarks import chart  # now, so that a missing matplotlib does not cost a run
    for report.suite in convolutions.CHARTED:
        _run_layers(arguments, report, pace)
    if arguments.chart and not report.failed:
        chart.draw(report.records, arguments.chart)


def _run_layers(arguments: argparse.Namespace, report: Report, pace: Pace) -> None:
    suite = _SUITES[report.suite]
    if arguments.dtype:
        suite = replace(suite, types=((arguments.dtype, arguments.group_size),))
    try:
        cases = _sample(side_by_side.cases_of(suite, _chosen_layers(suite, arguments)), arguments)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    side_by_side.run(suite, cases, report, pace, arguments.unaligned)


def _sample[Case: Labelled](cases: Iterable[Case], arguments: argparse.Namespace) -> list[Case]:
    """Every Nth of each family, so that no N skips one."""
    seen, chosen = Counter(), []
    for case in cases:
        if arguments.filter.search(case.label):
            if seen[case.family] % arguments.every == 0:
                chosen.append(case)
            seen[case.family] += 1
    if not chosen:
        sys.exit("no case matches")
    return chosen


def _chosen_layers(suite: Suite, arguments: argparse.Namespace) -> list[layer_lists.Layer]:
    options = Options(**{name: getattr(arguments, name) for name in _PROBLEM_OPTIONS})
    given = [layer_lists.from_text(suite.drivers, text, options) for text in arguments.problems]
    if arguments.batch:
        return given + layer_lists.from_file(suite.drivers, arguments.batch, options)
    listed = (suite.layers or partial(layer_lists.listed, suite.drivers))(arguments.held_out)
    chosen = [layer for layer in listed if suite.selects(layer.problem)]
    return given or [layer_lists.with_batch(layer, arguments.mb) if arguments.mb else layer for layer in chosen]


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, not {text!r}")
    return int(text)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Checks lanewise and a peer, then times them in turn. A speedup over 1 is ours.\n"
        "Against oneDNN, both sides of a Conv or Linear add a bias and fuse a ReLU.",
        epilog="suites:\n"
        + "".join(f"  {name:16}{summary}\n" for name, summary in _SUMMARIES.items())
        + "  all             each of these\n\n"
        + "ONEDNN_DIR is the folder that holds lib/libdnnl.so (default: .peers/onednn).",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("words", nargs="+", metavar="SUITE|PROBLEM", help="problem strings replace a suite's own layers")
    add("--batch", type=Path, metavar="FILE", help="read problem strings from a file")
    add("--held-out", action="store_true", help="use the networks and random shapes kept out of tuning")
    add("--filter", type=_pattern, default="", metavar="TEXT", help="keep labels that match (a regex)")
    add("--threads", type=_positive, help="for both sides (default: lanewise's)")
    add("--every", type=_positive, default=1, metavar="N", help="keep every Nth case of each family")
    add("--quick", action="store_true", help="take fewer and shorter turns")
    add("--rounds", type=_positive, help=f"turns for each contestant (default: {Pace().rounds})")
    add("--untimed", action="store_true", help="only check results, which also fills the kernel cache")
    add("--dtype", metavar="TYPES", help="replace the suite's types, as `lanewise bench` spells them")
    add("--group-size", type=_positive, metavar="N", help="with --dtype, the weights that share a scale")
    add("--unaligned", action="store_true", help="put our arrays 16 bytes off a cache line, as NumPy does")
    add("--chart", type=Path, metavar="FILE", help="draw the convolution suite's results, as SVG or PNG")
    add("--json", action="store_true", help="print one JSON object a line")

    add = parser.add_argument_group("benchdnn's options, for problems given as strings or in a file").add_argument
    add("--mb", type=_positive, help="replace the batch size")
    add("--alg", help="the kind of pool, activation, reduction, cell and so on")
    add("--stag", help="a reorder's source layout (default: %(default)s)")
    add("--dtag", help="a reorder's destination layout (default: %(default)s)")
    parser.set_defaults(**{name: getattr(Options(), name) for name in _PROBLEM_OPTIONS})
    return parser
