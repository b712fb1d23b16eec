"""The driver of attention, which benchdnn does not have."""

from typing import Any

import lanewise as lw
from lanewise.cli.data import Tensor
from lanewise.cli.drivers.driver import Driver, Options, Recipe
from lanewise.cli.drivers.notation import Fields, require_groups
from lanewise.core.attention_problem import AttentionProblem
from lanewise.core.dtypes import dtype_named
from lanewise.core.window import integer
from lanewise.reference.attention import attention

MASKS = ("causal", "bool", "additive", "causal+bool", "causal+additive")


def _read(text: str, options: Options) -> AttentionProblem:
    fields = Fields(text, ("mb", "h", "kh", "q", "k", "d", "v"))
    heads, queries, size = integer("h", fields["h"]), fields["q"], fields["d"]
    require_groups("h", heads, fields.get("kh", heads))
    masks: list[Any] = options.mask.split("+") if options.mask else []
    sizes = heads, fields.get("kh", heads), queries, fields.get("k", queries), size, fields.get("v", size)
    given = next((mask for mask in masks if mask != "causal"), None)
    return AttentionProblem(fields.batch(options), *sizes, "causal" in masks, given)


def _recipe(problem: AttentionProblem, layout: str) -> Recipe:
    queries = problem.batch, problem.heads, problem.queries
    keys = problem.batch, problem.key_heads, problem.keys
    operands = Tensor((*queries, problem.size)), Tensor((*keys, problem.size)), Tensor((*keys, problem.value_size))
    mask = Tensor((problem.batch, 1, problem.queries, problem.keys))
    if problem.mask == "bool":
        mask = mask._replace(dtype=dtype_named("bool", 1), change=lambda values: values > -1)
    y, masks = Tensor((*queries, problem.value_size)), (mask,) if problem.mask else ()
    return Recipe(lw.attention, attention, operands, y, {"is_causal": problem.is_causal}, masks)


DRIVERS = {"attention": Driver(_read, _recipe, ("mask",))}
