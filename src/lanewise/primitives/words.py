"""Chooses the word instructions for a product of narrow types, and the types that its factors then take."""

import math

from lanewise.core.dtypes import ARITHMETIC, BFLOAT16, FLOAT32, INT8, INT32, UINT8, WORD, DType, promote, require
from lanewise.core.tensor import Tensor
from lanewise.primitives.planner import Destination, Planner
from lanewise.targets import WordProduct, word_products

INTEGER_FACTORS = (INT8, UINT8)
FACTORS = (*ARITHMETIC, *INTEGER_FACTORS)
_LEAST_ROWS = 48


def product_dtype(names: tuple[str, ...], a: Tensor, b: Tensor, terms: int) -> DType:
    """Checks the factors' types, and gives that of their product."""
    require(names[0], a.dtype, FACTORS)
    if a.dtype in ARITHMETIC:
        require(names[1], b.dtype, ARITHMETIC, f"since {names[0]} is {a.dtype.name}")
        return promote([a.dtype, b.dtype])
    require(names[1], b.dtype, INTEGER_FACTORS, f"since {names[0]} is {a.dtype.name}")
    largest = 1
    for factor in (a, b):
        largest *= max(map(abs, factor.dtype.integer_range))
    if terms * largest > INT32.integer_range[1]:
        raise ValueError(
            f"each output sums {terms} products of {a.dtype.name} and {b.dtype.name}, which could overflow int32; "
            f"at most {INT32.integer_range[1] // largest} are exact"
        )
    return INT32


def choose_words(planner: Planner, a: Tensor, b: Tensor) -> WordProduct | None:
    """`b` is [batch…, column, tap, depth]. None means float multiply-adds."""
    available, (columns, _, depth) = word_products(planner.target), b.shape[-3:]
    if a.dtype.kind != "float" and depth:
        return next(
            p for p in available if p.a.kind != "float" and (p.b.bits > 8 or (b.dtype == p.b and a.dtype.bits == 8))
        )
    is_allowed = a.dtype == b.dtype == BFLOAT16 or (planner.allows_bfloat16 and not b.scaling)
    repays_packing = planner.is_constant(b) or a.size >= _LEAST_ROWS * depth * math.prod(b.shape[:-3])
    if is_allowed and repays_packing and depth and 2 * columns >= planner.target.lanes and planner.real == FLOAT32:
        return next((p for p in available if p.a == BFLOAT16), None)
    return None


def flip_offset(product: WordProduct, a: DType) -> int:
    """An instruction that takes the other signedness gets each byte with its top bit flipped, which adds this."""
    return product.a.integer_range[0] - a.integer_range[0] if product.a.bits == 8 else 0


def as_words(a: Tensor, product: WordProduct) -> Tensor | None:
    """`a` with its last axis read as words where it lies, if it can be."""
    is_alike = a.dtype == product.a or a.dtype.bits == product.a.bits == 8
    return a.grouped(product.group, product.word) if is_alike else None


def keeping_integers(destination: Destination) -> Destination:
    """Where integer sums only meet an int32 bias on their way to int32, they need not pass through floats."""
    only_adds = all(step.operation in ("result", "operand", "add") for step in destination.program)
    if only_adds and len(destination.operands) <= 1 and all(t.dtype == INT32 for t in destination.tensors):
        return destination.view(lambda tensor: tensor._replace(dtype=WORD))
    return destination
