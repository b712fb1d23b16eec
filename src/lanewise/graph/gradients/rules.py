"""The registry of gradient rules: one for each class of operator."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.graph.traced import Traced


class Call(NamedTuple):
    """An operator as the function applied it. Its bias and its `post` are differentiated apart from it."""

    operator: Any
    inputs: tuple[Any, ...]
    """Traced arrays, as `operator.names` lists them."""
    wanted: tuple[bool, ...]
    """Which of them need a gradient."""
    dtype: np.dtype[Any]
    """Of the output. It is float32 where a bias or `post` follows an operator on narrower floats."""
    output: Any
    """Whatever a rule reads is kept in memory, so `post` is not fused into an operator whose rule reads this."""
    saved: tuple[Any, ...] = ()
    """The further arrays of a training forward."""


Rule = Callable[[Call, Any], Sequence[Any]]
"""From the cotangent to a gradient for each input, or None where it is zero or not wanted.

The cotangent has the type that the operator gives by default. A gradient may have any float type, and any shape that
its input broadcasts to: it is then summed.
"""
TrainingForward = Callable[[Call], Sequence[Traced]]
"""Runs in place of the operator. It gives the output, and then any arrays that the rule will find in `saved`."""

RULES: dict[type, Rule] = {}
TRAINING_FORWARDS: dict[type, TrainingForward] = {}


def rule(*operators: type, forward: TrainingForward | None = None) -> Callable[[Rule], Rule]:
    def register(backward: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, backward))
        TRAINING_FORWARDS.update(dict.fromkeys(operators, forward) if forward else {})
        return backward

    return register
