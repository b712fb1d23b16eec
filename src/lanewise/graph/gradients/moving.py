"""Gradients of the operators that only move elements."""

import itertools
from typing import Any

import numpy as np

from lanewise.api.grad.reductions import take_gradient
from lanewise.api.resampling import channel_shuffle
from lanewise.api.taking import take
from lanewise.graph.gradients.rules import Call, rule
from lanewise.primitives.joining import ChannelShuffle, Concatenation
from lanewise.primitives.take import ScatterAdd, Take


@rule(Concatenation)
def _concat(call: Call, dy: Any) -> Any:
    axis = call.operator.axis
    return np.split(dy, list(itertools.accumulate(each.shape[axis] for each in call.inputs[:-1])), axis)


@rule(ChannelShuffle)
def _channel_shuffle(call: Call, dy: Any) -> list[Any]:
    return [channel_shuffle(dy, max(1, dy.shape[1] // call.operator.groups))]


@rule(Take)
def _take(call: Call, dy: Any) -> list[Any]:
    x, indices = call.inputs
    return [take_gradient(dy, indices, x.shape, call.operator.axis), None]


@rule(ScatterAdd)
def _scatter_add(call: Call, dy: Any) -> list[Any]:
    return [take(dy, call.inputs[1], call.operator.axis), None]
