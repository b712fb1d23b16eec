"""oneDNN's backward primitives. Its weights are packed beforehand, and it writes their gradient in its own layout."""

import numpy as np

from benchmarks.contest import Contestant
from benchmarks.onednn.library import create
from benchmarks.onednn.objects import (
    DESTINATION,
    SOURCE,
    Handle,
    Memory,
    Primitive,
    allocate_argument,
    attributes,
    contestant_over,
    engine,
)

SOURCE_GRADIENT, RESULT_GRADIENT, WEIGHTS_GRADIENT, WORKSPACE = 129, 145, 161, 64
FORWARD_TRAINING = 64


def training(kind: str, *arguments: object) -> Handle:
    return create(f"{kind}_forward_primitive_desc_create", engine(), FORWARD_TRAINING, *arguments, attributes())


def backward(name: str, hint: Handle, *arguments: object) -> Handle:
    return create(f"{name}_primitive_desc_create", engine(), *arguments, hint, attributes())


def gradient(
    descriptor: Handle,
    operands: dict[int, np.ndarray],
    role: int,
    out: np.ndarray,
    kept: dict[int, Memory] | None = None,
) -> Contestant:
    """The operands are copied into the layouts that the primitive chose."""
    memories = {each: allocate_argument(descriptor, each) for each in (*operands, role)}
    for each, operand in operands.items():
        Memory.over(operand).copy_to(memories[each])
    return contestant_over(descriptor, memories | (kept or {}), out, role)


def saved_by(forward: Handle, x: np.ndarray) -> dict[int, Memory]:
    """What a max pool's forward pass keeps for its backward pass, which is not timed."""
    kept = {WORKSPACE: allocate_argument(forward, WORKSPACE)}
    Primitive(forward, {SOURCE: Memory.over(x), DESTINATION: allocate_argument(forward, DESTINATION), **kept}).run()
    return kept
