"""Plans a call for any target, without compiling or running it."""

from unittest import mock

import numpy as np

import lanewise as lw
from lanewise.api.preparation import Recipe, prepare
from lanewise.api.settings import current
from lanewise.core.expression import Trace, trace
from lanewise.runtime.memory import ArrayForm
from support.arrays import dense
from support.calls import residual


def _array_form(form):
    return ArrayForm(np.dtype(form.dtype), form.shape, form.strides)


def _operator(call):
    with mock.patch("lanewise.api.functions.call_function", lambda operator, *_: operator):
        return getattr(lw, call.function)(*call.inputs, **call.options)


def plan_of(call, target, threads=2):
    # The arrays are in a layer's order, which has the constants last.
    program, _, numbers = trace(residual, 1) if call.skip else Trace()
    (x, *weights), operands = call.inputs, [call.skip] if call.skip else []
    forms = [x, *operands, *weights, *([dense(len(numbers))] if numbers else [])]
    first_weight = 1 + len(operands)
    recipe = Recipe(
        _operator(call),
        program,
        arguments=(0, first_weight) if weights else (0,),
        bias=first_weight + 1 if len(weights) > 1 else None,
        operands=tuple(range(1, first_weight)),
        numbers=len(forms) - 1 if numbers else None,
    )
    settings = current()._replace(target=target, threads=threads)
    constants = len(forms) - first_weight if call.as_layer else 0
    out = call.out and _array_form(call.out)
    return prepare(recipe, settings, out, [*map(_array_form, forms)], constants).plan
