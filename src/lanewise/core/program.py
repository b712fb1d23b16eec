"""Elementwise programs: the one form behind elementwise functions and `post`."""

from __future__ import annotations

from typing import NamedTuple


class Instruction(NamedTuple):
    """Arguments are numbers of earlier instructions.

    The exceptions are the leaves: "result" is what the operator computed, "operand" names an array, and
    "number" names an element of the array of numbers.
    """

    operation: str
    arguments: tuple[int, ...] = ()


Program = tuple[Instruction, ...]
"""The last instruction is the program's value."""

IDENTITY: Program = (Instruction("result"),)


def after_adding(operand: int, program: Program) -> Program:
    """The program, applied to the sum of the result and an operand."""
    steps = [IDENTITY[0], Instruction("operand", (operand,))]
    for operation, arguments in program:
        if operation == "result":
            steps.append(Instruction("add", (0, 1)))
        else:
            shift = 0 if operation in ("operand", "number") else 2
            steps.append(Instruction(operation, tuple(argument + shift for argument in arguments)))
    return tuple(steps)
