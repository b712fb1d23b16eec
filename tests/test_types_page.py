"""The table in docs/types.md says what the operators do."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from support.dtypes import bf16, e4m3, e5m2, f4, f16, f32, f64, s4, s8, s32, u4, u8
from support.plans import plans_of

import lanewise as lw
from lanewise.api import elementwise
from lanewise.targets import host_target

PAGE = (Path(__file__).parents[1] / "docs" / "types.md").read_text(encoding="utf-8")
TYPES = {"f64": f64, "f32": f32, "bf16": bf16, "f16": f16, "e4m3": e4m3, "e5m2": e5m2, "f4": f4}
TYPES |= {"s32": s32, "s8": s8, "u8": u8, "s4": s4, "u4": u4, "s64": np.int64, "bool": np.bool_}
OTHER_ELEMENTWISE = "other elementwise functions"


def recurrent(function, gates):
    return lambda x: function(x, {f"weight_{source}_l0": np.tile(x[0], (gates, 1)) for source in ("ih", "hh")})[0]


# Any other takes `x` for each argument that has no default.
CALLS = {
    "linear": lambda x: lw.linear(x, x[0]),
    "max_pool": lambda x: lw.max_pool(x, 2),
    "avg_pool": lambda x: lw.avg_pool(x, 2),
    "adaptive_avg_pool": lambda x: lw.adaptive_avg_pool(x, 1),
    "interpolate": lambda x: lw.interpolate(x, 3),
    "concat": lambda x: lw.concat([x, x]),
    "take": lambda x: lw.take(x, [1]),
    "channel_shuffle": lambda x: lw.channel_shuffle(x, 2),
    "group_norm": lambda x: lw.group_norm(x, 2),
    "batch_norm": lambda x: lw.batch_norm(x, np.zeros(2, f32), np.ones(2, f32)),
    "local_response_norm": lambda x: lw.local_response_norm(x, 1),
    "attention": lambda x: lw.attention(x[None], x[None], x[None]),
    "dequantize": lambda x: lw.dequantize(lw.Quantized(x, 1)),
    "rnn": recurrent(lw.rnn, 1),
    "gru": recurrent(lw.gru, 3),
    "lstm": recurrent(lw.lstm, 4),
}


def called(name, x):
    if name in CALLS:
        return CALLS[name](x)
    if name.startswith("reduce"):
        return lw.reduce(x, name.split('"')[1])
    parameters = inspect.signature(getattr(lw, name)).parameters.values()
    return getattr(lw, name)(*(x for parameter in parameters if parameter.default is parameter.empty))


def result_dtype(name, dtype):
    """None if the type is refused."""
    results = []
    try:
        plans_of(lambda: results.append(called(name, np.ones((2, 2, 2), dtype))), host_target())
    except TypeError:
        return None
    return results[0].dtype


def documented():
    """For each operator, the cell of each type."""
    lines = PAGE.splitlines()
    table = lines[next(n for n, line in enumerate(lines) if line.startswith("| Operator")) :]
    heads, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table[: table.index("")])
    cells = {
        name: {short: cell for head, cell in zip(heads[1:], row[1:], strict=True) for short in head.split()}
        for row in rows
        for name in re.findall(r"`([^`]+)`", row[0]) or [row[0]]
    }
    others = cells.pop(OTHER_ELEMENTWISE)
    return dict.fromkeys(elementwise.__all__, others) | cells


DOCUMENTED = documented()


@pytest.mark.parametrize("name", DOCUMENTED)
def test_each_cell(name):
    assert set(DOCUMENTED[name]) == set(TYPES)
    for short, cell in DOCUMENTED[name].items():
        expected = None if cell == "–" else TYPES[short if cell == "same" else cell]
        assert str(result_dtype(name, TYPES[short])) == str(expected and np.dtype(expected)), short


def test_every_function_with_a_post_has_a_row():
    functions = {name: getattr(lw, name) for name in lw.__all__ if inspect.isfunction(getattr(lw, name))}
    with_post = {name for name, function in functions.items() if "post" in inspect.signature(function).parameters}
    assert with_post <= {name.partition("(")[0] for name in DOCUMENTED}
