"""Results for people to read."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from lanewise.cli.benching import NOT_A_TIME, Bench, Cost, Count, by_driver, total, unit_of
from lanewise.cli.checking import Check
from lanewise.cli.problem_strings import Entry, abbreviate, variant
from lanewise.core.problems import TYPES
from lanewise.runtime.toolchain import INSTALL_LINKER, INSTALL_QEMU

_LIMIT_HEADINGS = {"GFLOP/s": "of peak", "GOP/s": "of peak", "GB/s": "of copy"}


def with_progress[Item](items: Sequence[Item]) -> Iterator[Item]:
    console = _console(stderr=True)
    if len(items) < 2 or not console.is_interactive:
        yield from items
        return
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    # A refresh thread would take a core from the code being timed.
    with Progress(*columns, console=console, transient=True, auto_refresh=False) as progress:
        task = progress.add_task("", total=len(items))
        for item in items:
            progress.refresh()
            yield item
            progress.advance(task)


def show_info(info: Mapping[str, Any]) -> None:
    peak, dtype = info["peak_gflops"], info["peak_dtype"]
    _show_facts(
        {
            "lanewise": f"{info['version']}, with LLVM {info['llvm']}",
            "CPU": str(info["cpu"]),
            "Target": f"{info['target']}: {info['registers']} vectors of {info['lanes']} f32 lanes",
            "Native": ", ".join(info["targets"]),
            "Emulated": ", ".join(info["emulated_targets"]),
            **{tool: path or f"missing: {_installation(tool)}" for tool, path in info["tools"].items()},
            "Threads": str(info["threads"]),
            "Peak": "none: the target is not native"
            if peak is None
            else f"{peak:,.0f} GFLOP/s in {dtype}, measured now",
            **_cache_facts(info["cache"]),
        }
    )


def _installation(tool: str) -> str:
    return INSTALL_LINKER if tool == "linker" else INSTALL_QEMU


def show_cache(cache: Mapping[str, Any]) -> None:
    removed = {"Removed": _count(cache["removed"], "kernel")} if "removed" in cache else {}
    _show_facts({**removed, **_cache_facts(cache)})


def show_checks(machine: Mapping[str, Any], checks: Sequence[Check], left_out: int) -> None:
    ways = list(checks[0].errors)
    table = _table(checks[0].entry.problem.driver, *(way.replace(" ", "\n") for way in ways), "result")
    for check in checks:
        verdict = Text("ok", "green") if check.passed else Text("MISS", "bold red")
        table.add_row(_label(check.entry), *(_error(check.errors[way], check.bound) for way in ways), verdict)
    _print(_setting(machine), "")
    _console().print(table)
    _print("", "Each figure is the largest error over the largest exact output.")
    if checks[0].entry.types.destination.bits < 32:
        _print("One rounding to the result's type is not counted.")
    _show_verdict(checks)
    if left_out:
        _print(f"Left out as too large: {left_out}.")


def show_benches(machine: Mapping[str, Any], benches: Sequence[Bench], explain: bool) -> None:
    _print(_setting(machine), "")
    for driver, group in by_driver(benches).items():
        _console().print(_bench_table(driver, group))
        _print("")
    for bench in benches:
        if explain and bench.explanation:
            _print(_label(bench.check.entry), bench.explanation, "")
    if machine["emulated"]:
        _print(NOT_A_TIME)
    _show_verdict([bench.check for bench in benches])


def _bench_table(driver: str, benches: Sequence[Bench]) -> Table:
    costs = [bench.cost for bench in benches if bench.cost]
    title = f"{driver}, {benches[0].layout}" if benches[0].layout else driver
    table = _table(title, "count", "error", *(_cost_headings(costs[0]) if costs else [""]))
    for bench in benches:
        check = bench.check
        error = _error(max(check.errors.values()), check.bound)
        table.add_row(_label(check.entry), str(check.entry.repeats), error, *_cost_cells(bench.cost))
    count = sum(bench.check.entry.repeats for bench in benches)
    if count > 1 and (overall := total(benches)):
        table.add_section()
        table.add_row("total", str(count), "", *_cost_cells(overall), style="bold")
    return table


def _cost_headings(cost: Cost) -> tuple[str, ...]:
    if isinstance(cost, Count):
        return "instructions", f"per\n{cost.item}"
    return "time", cost.unit, _LIMIT_HEADINGS[cost.unit]


def _cost_cells(cost: Cost | None) -> tuple[str | Text, ...]:
    if cost is None:
        return (Text("MISS", "bold red"),)
    if isinstance(cost, Count):
        return f"{cost.instructions:,}", f"{cost.instructions_per_item:,.3f}" if cost.items else ""
    return _duration(cost.seconds), f"{cost.rate:,.1f}", f"{cost.share:.0%}"


def show_run(record: Mapping[str, Any]) -> None:
    _print(_setting(record["machine"]), "", *filter(None, [record.get("explain")]))
    table = _table("", "type", "shape", "least", "mean", "largest")
    for side in ("input", "output"):
        for array in record[f"{side}s"]:
            figures = ("" if array[key] is None else f"{array[key]:.4g}" for key in ("min", "mean", "max"))
            table.add_row(f"{side} {array['name']}", array["dtype"], _shape(array["shape"]), *figures)
    _console().print(table)
    if steps := record.get("steps"):
        table, whole = _table("step", "time", "of all", "rate", "of limit"), sum(step["seconds"] for step in steps)
        for step in steps:
            rate = ("", "") if step["rate"] is None else (f"{step['rate']:,.1f} {step['unit']}", f"{step['share']:.0%}")
            label = f"{step['name']}\n  {step['problem'] or step['description']}"
            table.add_row(label, _duration(step["seconds"]), f"{step['seconds'] / whole:.1%}", *rate)
        _print("")
        _console().print(table)
        _print("", "The limit is the multiply-add peak for products, and otherwise a copy of as many bytes.")
    times = f"Loaded in {_duration(record['load_seconds'])}; the first run took {_duration(record['first_seconds'])}"
    _print("", f"{times}, and later ones {_duration(record['seconds'])}." if record["seconds"] else f"{times}.")


def show_export(record: Mapping[str, Any]) -> None:
    inputs = {f"Input {array['name']}": f"{array['dtype']} {_shape(array['shape'])}" for array in record["inputs"]}
    _show_facts({"Target": record["target"], **inputs, **{key.title(): path for key, path in record["files"].items()}})


def _shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _show_verdict(checks: Sequence[Check]) -> None:
    for check in checks:
        _print(*(f"{_label(check.entry)}, {fault}" for fault in check.faults))
    passed = sum(check.passed for check in checks)
    _print(f"Matching the reference: {passed} of {len(checks)}.")


def _show_facts(facts: Mapping[str, str]) -> None:
    grid = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for fact in facts.items():
        grid.add_row(*fact)
    _console().print(grid)


def _cache_facts(cache: Mapping[str, Any]) -> dict[str, str]:
    used = f"{cache['bytes'] / 2**20:,.1f} of {cache['limit'] / 2**20:,.0f} MiB"
    return {"Cache": str(cache["directory"]), "Cached": f"{_count(cache['entries'], 'kernel')}, {used}"}


def _setting(machine: Mapping[str, Any]) -> str:
    peak = ""
    if rate := machine.get("peak_gflops"):
        peak = f", {machine['peak_dtype']} peak {rate:,.0f} {unit_of(TYPES[machine['peak_dtype']])}"
    runner = "qemu" if machine["emulated"] else machine["cpu"]
    return f"{runner}: {machine['target']}, {_count(machine['threads'], 'thread')}{peak}"


def _table(title: str, *headings: str) -> Table:
    figures = (Column(heading, justify="right", no_wrap=True) for heading in headings)
    return Table(
        Column(title, overflow="fold"),
        *figures,
        box=box.HORIZONTALS,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )


def _label(entry: Entry) -> str:
    return " ".join(filter(None, (entry.name, abbreviate(entry.problem), variant(entry.problem))))


def _error(error: float, bound: float) -> Text:
    return Text(f"{error:.1e}" if error else "0", "" if error <= bound else "bold red")


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    value = seconds * scale
    return f"{value:.{2 if value < 10 else 1}f} {unit}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _print(*lines: str) -> None:
    for line in lines:
        _console().print(line, soft_wrap=True)


def _console(stderr: bool = False) -> Console:
    # Names and paths come from the user, so nothing in them is markup.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)
