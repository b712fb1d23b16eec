"""Where problems come from: the lists in layers/, random draws, a file or the command line."""

import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks import random_shapes
from lanewise.cli.problem_strings import Options, parse, read_batch
from lanewise.core.problems import Problem

_FOLDER = Path(__file__).parent / "layers"


class Layer(NamedTuple):
    problem: Problem
    text: str  # replays it from the command line
    repeats: int = 1


def listed(drivers: Sequence[str], held_out: bool) -> Iterator[Layer]:
    tables = tomllib.loads((_FOLDER / ("held_out.toml" if held_out else "tuning.toml")).read_text())
    for driver in drivers:
        for table in tables[driver] + (random_shapes.draw(driver) if held_out else []):
            texts = table.pop("problems")
            yield from (_layer(driver, text, Options(**table)) for text in texts)


def named(file: str, driver: str, held_out: bool) -> Iterator[Layer]:
    texts = tomllib.loads((_FOLDER / f"{file}.toml").read_text())["held_out" if held_out else "tuning"]
    return (_layer(driver, text, Options()) for text in texts)


def with_batch(layer: Layer, batch: int) -> Layer:
    if not hasattr(layer.problem, "batch"):
        return layer
    return Layer(replace(layer.problem, batch=batch), re.sub("mb[0-9]+", f"mb{batch}", layer.text), layer.repeats)


def from_text(drivers: Sequence[str], text: str, options: Options) -> Layer:
    return _with_first_that_fits(drivers, lambda driver: _layer(driver, text, options))


def from_file(drivers: Sequence[str], path: Path, options: Options) -> list[Layer]:
    entries = _with_first_that_fits(drivers, lambda driver: read_batch(driver, path, options))
    return [
        Layer(entry.problem, f"{entry.problem}_n{entry.name}".removesuffix("_n"), entry.repeats) for entry in entries
    ]


def _layer(driver: str, text: str, options: Options) -> Layer:
    entry = parse(driver, text, options)
    return Layer(entry.problem, text, entry.repeats)


def _with_first_that_fits[Result](drivers: Sequence[str], read: Callable[[str], Result]) -> Result:
    """The notation tells the drivers apart, so the user need not name one."""
    complaints = []
    for driver in drivers:
        try:
            return read(driver)
        except ValueError as error:
            complaints.append(str(error))
    raise ValueError("\n".join(complaints))
