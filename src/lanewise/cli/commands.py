"""The commands and their options."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import click

import lanewise as lw
from lanewise.api import machine
from lanewise.api.cache import cache_info, clear_cache
from lanewise.api.settings import PRECISIONS
from lanewise.cli import benching, checking, emulation, models, records, resnet50, tables
from lanewise.cli.drivers import DRIVERS
from lanewise.cli.drivers.attention import MASKS
from lanewise.cli.drivers.recurrent import DIRECTIONS
from lanewise.cli.problem_strings import Entry, Options, parse, read_batch
from lanewise.cli.workloads import LAYOUTS, operations, require_memory
from lanewise.core.problems import ALL_FLOAT32, TYPE_NAMES, Types, has_layout

Command = Callable[..., Any]

_TIMED_LAYOUT = "nhwc"


def _together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_machine_options = _together(
    click.option("--target", metavar="NAME", help="An instruction set from `lanewise info`."),
    click.option("--threads", type=click.IntRange(min=1), metavar="N", help="The number of threads."),
    click.option("--precision", type=click.Choice(PRECISIONS), help="The shortcuts that products may take."),
)
_layout_option = click.option("--layout", type=click.Choice(LAYOUTS), help="Channels first or last, for images.")
_explain_option = click.option("--explain", is_flag=True, help="Say how each layer is computed, and why.")
_problem_options = _together(
    click.argument("driver", metavar="DRIVER", type=click.Choice(list(DRIVERS))),
    click.argument("texts", metavar="[PROBLEM]...", nargs=-1),
    click.option("--batch", "files", metavar="FILE", multiple=True, help="A file of problems. May be repeated."),
    click.option("--mb", type=click.IntRange(min=0), metavar="N", help="Replace each problem's mb."),
    click.option(
        "--dtype", metavar="TYPES", help="Such as bf16, u8:s8:u8 or, without weights, f32:s8.  [default: f32]"
    ),
    click.option("--group-size", type=click.IntRange(min=1), metavar="N", help="The weights that share a scale."),
    click.option(
        "--alg", type=str.lower, metavar="NAME", help="The kind of pool, activation, reduction, cell and so on."
    ),
    click.option("--stag", metavar="TAG", help="The layout that a reorder reads.  [default: abx]"),
    click.option("--dtag", metavar="TAG", help="The layout that a reorder writes.  [default: axb]"),
    click.option("--axis", type=int, metavar="N", help="The axis that a driver works along."),
    click.option("--groups", type=click.IntRange(min=1), metavar="N", help="Of a shuffle.  [default: 1]"),
    click.option("--p", type=float, metavar="P", help="Of a reduction's norm.  [default: 2]"),
    click.option("--scale-factor", metavar="FxF", help="What places a resampling's outputs, in place of its sizes."),
    click.option("--mask", type=click.Choice(MASKS), help="What attention hides, or adds to its scores."),
    click.option("--direction", type=click.Choice(list(DIRECTIONS)), help="Of an rnn.  [default: left2right]"),
    click.option("--with-projection", type=bool, metavar="BOOL", help="An lstm projects its output."),
    click.option("--with-peephole", type=bool, metavar="BOOL", help="An lstm's gates see its cell state."),
    click.option("--with-int8", type=bool, metavar="BOOL", help="An rnn's matrices are quantised."),
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(lw.__version__, message="lanewise %(version)s")
def lanewise() -> None:
    """Run and export ONNX models. Check and time primitives on this CPU, or check and count them under qemu."""


@lanewise.command()
@_machine_options
@_json_option
def info(as_json: bool, **options: Any) -> None:
    """Show the CPU, targets, tools, threads, measured peak and cache."""
    with _settings(options) as facts:
        facts |= {
            "version": lw.__version__,
            **emulation.describe(),
            **_peak(facts, ALL_FLOAT32),
            "cache": cache_info(),
        }
    (records.show if as_json else tables.show_info)(facts)


@lanewise.command()
@click.option("--clear", is_flag=True, help="Remove every compiled kernel.")
@_json_option
def cache(clear: bool, as_json: bool) -> None:
    """Show or clear the compiled kernels on disk."""
    removed = {"removed": clear_cache()} if clear else {}
    (records.show if as_json else tables.show_cache)({**cache_info(), **removed})


@lanewise.command()
@_problem_options
@_layout_option
@_machine_options
@click.option(
    "--max-operations",
    type=click.FloatRange(min=0),
    default=math.inf,
    metavar="N",
    help="Leave out problems with more multiply-adds, pooling taps or reordered elements, such as 2e8.",
)
@_json_option
def check(driver: str, layout: str | None, max_operations: float, as_json: bool, **options: Any) -> int:
    """Compare results with a float64 reference.

    Covers the function and the layer, both layouts, and max, avg_p and avg_np pooling, unless options
    narrow it. Exits with 1 on a miss. DRIVER is one of benchdnn's names, such as conv, ip or pool.

    \b
      lanewise check conv mb1ic64ih56oc64kh3ph1
      lanewise check pool --batch FILE --mb 1
    """
    algs = [alg for alg in DRIVERS[driver].algs if alg not in DRIVERS[driver].unchecked_algs]
    variants = [{"alg": alg} for alg in algs] if algs and not options["alg"] else [{}]
    lists = [_read_entries(driver, **options | variant) for variant in variants]
    listed = [entry for same_problem in zip(*lists, strict=True) for entry in same_problem]
    entries = [entry for entry in listed if operations(entry.problem) <= max_operations]
    if not entries:
        least = min(operations(entry.problem) for entry in listed)
        raise ValueError(f"--max-operations leaves nothing to run; the smallest problem has {least:,}")
    layouts = _layouts(entries[0], (layout,) if layout else LAYOUTS)
    with _settings(options) as facts:
        _require_means(entries, facts)
        checks = [checking.check(entry, layouts) for entry in tables.with_progress(entries)]
    (records.show_checks if as_json else tables.show_checks)(facts, checks, len(listed) - len(entries))
    return _exit_status(checks)


@lanewise.command()
@_problem_options
@_layout_option
@_machine_options
@_explain_option
@_json_option
def bench(layout: str | None, explain: bool, as_json: bool, **options: Any) -> int:
    """Check and time problems.

    Times the layer with out=, in nhwc and with max pooling unless options say otherwise. Exits with 1 on
    a miss. DRIVER is one of benchdnn's names, such as conv, ip or pool. On an emulated target it counts
    instructions instead; a count is not a time.

    \b
      lanewise bench conv mb1ic64ih56oc64kh3ph1 --layout nchw
      lanewise bench matmul 128x768:768x3072
      lanewise bench reorder 1x256x56x56 --stag nchw --dtag nhwc
    """
    return _bench(_read_entries(**options), layout, explain, as_json, **options)


@lanewise.command()
@_layout_option
@_machine_options
@_explain_option
@_json_option
def demo(**options: Any) -> int:
    """Check and time the layers of ResNet-50."""
    return _bench(resnet50.layers(), **options)


_model_options = _together(
    click.argument("model", metavar="MODEL.onnx"),
    click.option("--input", "-i", "files", metavar="[NAME=]FILE", multiple=True, help="A .npy or .npz file of inputs."),
    click.option("--shape", "shapes", metavar="[NAME=]AxBxC", multiple=True, help="The shape of a generated input."),
    click.option(
        "--size", "sizes", metavar="NAME=N", multiple=True, help="A size that the model names, such as batch."
    ),
)


@lanewise.command()
@_model_options
@click.option("--output", "-o", metavar="FILE", help="Save the outputs as .npz, or the only one as .npy.")
@click.option("--profile", is_flag=True, help="Show the time and share of peak of each fused step.")
@click.option("--trace", metavar="FILE", help="Profile, and write the steps as JSON that ui.perfetto.dev opens.")
@_machine_options
@_explain_option
@_json_option
def run(output: str | None, profile: bool, trace: str | None, explain: bool, as_json: bool, **options: Any) -> None:
    """Run and time an ONNX model. Inputs that no file gives are generated."""
    with _settings(options) as facts:
        emulation.require_tools(facts["target"])
        record = models.run(models.load(**options), facts, output, profile, trace, explain)
    (records.show if as_json else tables.show_run)(record)


@lanewise.command()
@_model_options
@click.option("--output", "-o", "folder", metavar="FOLDER", required=True, help="Receives the three files.")
@click.option("--name", default="model", show_default=True, help="Names the files and the C functions.")
@_machine_options
@_json_option
def export(folder: str, name: str, as_json: bool, **options: Any) -> None:
    """Write an ONNX model, at fixed shapes, as an object file, a C header and weights.

    --threads is the most that the work is cut for, 8 by default.
    """
    with _settings(options | {"threads": None}):
        record = models.export(models.load(**options), folder, name, options["threads"])
    (records.show if as_json else tables.show_export)(record)


def _bench(entries: Sequence[Entry], layout: str | None, explain: bool, as_json: bool, **options: Any) -> int:
    with _settings(options) as facts:
        _require_means(entries, facts)
        facts |= _peak(facts, entries[0].types)
        benches = [
            benching.bench(entry, each_layout, facts["peak_gflops"])
            for entry in tables.with_progress(entries)
            for each_layout in _layouts(entry, (layout or _TIMED_LAYOUT,))
        ]
    if as_json:
        records.show_benches(facts, benches)
    else:
        tables.show_benches(facts, benches, explain)
    return _exit_status([bench.check for bench in benches])


def _read_entries(driver: str, texts: Sequence[str], files: Sequence[str], **flags: Any) -> list[Entry]:
    given = {flag: value for flag, value in flags.items() if value is not None and flag in Options._fields}
    for flag in given:
        # --mb is let through, so that one command line serves a folder of lists for every driver.
        if flag not in ("mb", "dtype", *DRIVERS[driver].flags, *["alg"] * bool(DRIVERS[driver].algs)):
            raise ValueError(f"--{flag.replace('_', '-')} does not apply to {driver}")
    options = Options(**given)
    entries = [parse(driver, text, options) for text in texts]
    for file in files:
        listed = read_batch(driver, file, options)
        if not listed:
            raise ValueError(f"{file} holds no problems")
        entries += listed
    if not entries:
        raise ValueError("there is nothing to run; give a problem string or --batch FILE")
    return entries


def _require_means(entries: Sequence[Entry], facts: Mapping[str, Any]) -> None:
    """Now, not an hour into a list."""
    emulation.require_tools(facts["target"])
    for entry in entries:
        require_memory(entry.problem, entry.types)


def _peak(facts: Mapping[str, Any], types: Types) -> dict[str, Any]:
    dtype = machine.peak_dtype(types)
    rate = None if facts["emulated"] else machine.measure_peak_gflops(dtype)
    return {"peak_gflops": rate, "peak_dtype": TYPE_NAMES[dtype]}


def _layouts(entry: Entry, wanted: Sequence[str]) -> Sequence[str | None]:
    return wanted if has_layout(entry.problem) else (None,)


def _exit_status(checks: Sequence[checking.Check]) -> int:
    return 0 if all(check.passed for check in checks) else 1


@contextlib.contextmanager
def _settings(options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Applies the options for a while, and describes the machine under them."""
    with contextlib.ExitStack() as stack:
        if (target := options["target"]) is not None:
            stack.enter_context(lw.target(target))
        if precision := options["precision"]:
            stack.enter_context(lw.precision(precision))
        if threads := options["threads"]:
            stack.callback(lw.set_num_threads, lw.get_num_threads())
            lw.set_num_threads(threads)
        yield dict(machine.describe())
