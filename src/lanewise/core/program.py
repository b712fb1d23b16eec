"""Elementwise programs: the one form behind elementwise functions and `post`."""

from typing import NamedTuple


class Instruction(NamedTuple):
    """Arguments are numbers of earlier instructions.

    The exceptions are the leaves: "result" is what the operator computed, "operand" names an array,
    "number" names an element of the array of numbers, and "constant" is its own whole number.
    """

    operation: str
    arguments: tuple[int, ...] = ()


Program = tuple[Instruction, ...]
"""The last instruction is the program's value."""

IDENTITY: Program = (Instruction("result"),)


_LEAVES = ("operand", "number", "constant")


def chain(first: Program, second: Program) -> Program:
    """The second program, applied to the value of the first."""
    steps, places = list(first), []
    for operation, arguments in second:
        places.append(len(first) - 1 if operation == "result" else len(steps))
        if operation != "result":
            steps.append(
                Instruction(operation, arguments if operation in _LEAVES else tuple(places[a] for a in arguments))
            )
    return tuple(steps)


def single_step(operation: str, *leaves: Instruction) -> Program:
    """One operation on the result and on some further leaves."""
    return (IDENTITY[0], *leaves, Instruction(operation, tuple(range(1 + len(leaves)))))
