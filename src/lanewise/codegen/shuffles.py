"""Moves between lanes: permutations, register transposes and reductions across lanes."""

from collections.abc import Callable, Sequence
from typing import Literal

from lanewise.codegen.values import Value, maximum


def pick(vectors: Sequence[Value], indices: Sequence[int]) -> Value:
    """Lane `i` of the result is element `indices[i]` of the vectors laid end to end."""
    lanes = vectors[0].type.lanes
    first, *others = sorted({index // lanes for index in indices})
    result = vectors[first]
    places = [index % lanes if index // lanes == first else None for index in indices]
    if not others:
        return _shuffle(result, result, places)
    for source in others:
        merged = [lanes + i % lanes if i // lanes == source else p for i, p in zip(indices, places, strict=True)]
        result = _shuffle(result, vectors[source], merged)
        places = [None if place is None else lane for lane, place in enumerate(merged)]
    return result


def at_once(compute: Callable[..., Value], *operands: Sequence[Value]) -> list[Value]:
    """`map`, on one long vector. LLVM cuts that up again, and so the instructions for its parts take turns."""
    lanes, count = operands[0][0].type.lanes, len(operands[0])
    if count == 1:
        return [compute(*(each[0] for each in operands))]
    whole = compute(*map(_joined, operands))
    return [pick([whole], range(first, first + lanes)) for first in range(0, count * lanes, lanes)]


def _joined(vectors: Sequence[Value]) -> Value:
    """With the last repeated up to a power of two."""
    parts = [*vectors] + [vectors[-1]] * ((1 << (len(vectors) - 1).bit_length()) - len(vectors))
    while len(parts) > 1:
        parts = [_shuffle(a, b, range(2 * a.type.lanes)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _shuffle(a: Value, b: Value, places: Sequence[int | None]) -> Value:
    mask = ", ".join("i32 poison" if place is None else f"i32 {place}" for place in places)
    type = a.type.vector(len(places))
    return a.k.pure(type, f"shufflevector {a.typed}, {b.typed}, <{len(places)} x i32> <{mask}>")


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Transposes a square of vectors, first within groups of four lanes, where shuffles are cheapest."""
    lanes, vectors = len(rows), list(rows)

    def stage(distance: int, piece: int, group: int) -> None:
        """Deals the pieces of each pair of vectors alternately, within each group of lanes."""
        for low in range(lanes):
            if not low & distance:
                pair = vectors[low], vectors[low + distance]
                for half, row in enumerate((low, low + distance)):
                    start = half * group // 2
                    indices = [
                        base + start + step + side * lanes + lane
                        for base in range(0, lanes, group)
                        for step in range(0, group // 2, piece)
                        for side in (0, 1)
                        for lane in range(piece)
                    ]
                    vectors[row] = pick(pair, indices)

    if lanes > 2:
        stage(2, 1, 4)
    stage(1, 1, min(lanes, 4))
    distance = 4
    while distance < lanes:
        stage(distance, distance, 2 * distance)
        distance *= 2
    return vectors


def reduce_each(vectors: Sequence[Value], operation: Literal["sum", "max"]) -> Value:
    """A vector whose lane `i` is the sum or maximum of `vectors[i]`. Further lanes are unspecified."""
    k, type = vectors[0].k, vectors[0].type
    lanes = type.lanes
    if k.target.vector_length:
        result = k.constant(0, type)
        for lane, vector in enumerate(vectors):
            symbol = f"llvm.vector.reduce.{'fadd' if operation == 'sum' else 'fmaximum'}.{type.suffix}"
            start = [k.constant(0, type.element)] * (operation == "sum")
            total = k.call(symbol, type.element, *start, vector)
            result = k.pure(type, f"insertelement {result.typed}, {total.typed}, i64 {lane}")
        return result
    level = list(vectors)
    for _ in range(lanes.bit_length() - 1):
        pairs = [(level[i], level[min(i + 1, len(level) - 1)]) for i in range(0, len(level), 2)]
        halves = [[pick(pair, range(phase, 2 * lanes, 2)) for phase in (0, 1)] for pair in pairs]
        level = [even + odd if operation == "sum" else maximum(even, odd) for even, odd in halves]
    return level[0]


def total_of_lanes(vector: Value) -> Value:
    """A scalar. The order of the sum is LLVM's, which is fixed for a target."""
    k, element, symbol = vector.k, vector.type.element, f"llvm.vector.reduce.fadd.{vector.type.suffix}"
    k.module.declarations[symbol] = f"declare {element} @{symbol}({element}, {vector.type})"
    return k.compute(element, f"call reassoc {element} @{symbol}({element} -0.0, {vector.typed})")
