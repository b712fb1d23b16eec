"""Reads problems in the notation of benchdnn, oneDNN's test and benchmark program."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from lanewise.cli.drivers import DRIVERS
from lanewise.cli.drivers.driver import Options as Options
from lanewise.core.problems import ALL_FLOAT32, ConvProblem, PoolProblem, Problem, Types, flags_of, has_weights
from lanewise.core.window import integer


@dataclass(frozen=True)
class Entry:
    problem: Problem
    name: str = ""
    repeats: int = 1  # how often the layer occurs in its network
    types: Types = ALL_FLOAT32


_NO_OPTIONS = Options()


def parse(driver: str, text: str, options: Options = _NO_OPTIONS) -> Entry:
    if driver not in DRIVERS:
        raise ValueError(f"driver is {driver!r}; use one of {', '.join(DRIVERS)}")
    if algs := DRIVERS[driver].algs:
        options = options._replace(alg=DRIVERS[driver].aliases.get(options.alg, options.alg) or algs[0])
        if options.alg not in algs:
            raise ValueError(f"alg is {options.alg!r}; {driver} has {', '.join(algs)}")
    try:
        if text.startswith("--"):
            raise ValueError("this is an option, not a problem; give options on the command line")
        unquoted, repeats = _split_repeats(text.strip().replace('"', ""))
        sizes, _, name = unquoted.partition("n")
        problem = DRIVERS[driver].read(sizes.strip("_"), options)
    except ValueError as error:
        raise ValueError(f"{driver} problem {text!r}: {error}") from None
    return Entry(problem, name, repeats, Types.read(options.dtype, has_weights(problem), options.group_size))


def read_batch(driver: str, path: str | os.PathLike[str], options: Options = _NO_OPTIONS) -> list[Entry]:
    """The problems in a file, where white space separates them and `#` starts a comment."""
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    entries = []
    for number, line in enumerate(lines, start=1):
        try:
            entries += [parse(driver, word, options) for word in shlex.split(line, comments=True)]
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
    return entries


def abbreviate(problem: Problem) -> str:
    """`str(problem)` less its defaults and the axes that are copies."""
    if not isinstance(problem, ConvProblem | PoolProblem):
        return str(problem)
    channels, *windows = str(problem).split("_")
    if len(set(problem.axes)) == 1:
        del windows[1:]
    return re.sub(r"(^g1|s[dhw]1|d[dhw]0)(?![0-9])", "", "_".join((channels, *windows)))


def _split_repeats(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.*)\*([0-9]+)", text)
    return (match[1], integer("the count after *", int(match[2]))) if match else (text, 1)


def variant(problem: Problem) -> str:
    """A few words for the flags that a problem's string leaves out."""
    flags = (pair for pair in flags_of(problem).items() if pair != ("direction", _NO_OPTIONS.direction))
    return " ".join(_flag_words(*pair) for pair in flags)


def _flag_words(flag: str, value: str) -> str:
    if flag in ("alg", "stag", "direction"):
        return value
    return flag if value == "true" else f"{'to' if flag == 'dtag' else flag} {value}"
