"""Multiply-adds on words: 32-bit lanes that each hold a few neighbouring narrow elements."""

from lanewise.codegen.types import BF16, F32, I32, Type
from lanewise.codegen.values import Value, unify
from lanewise.targets import WordProduct


def sum_type(product: WordProduct) -> Type:
    return F32 if product.a.kind == "float" else I32


def multiply_add_words(product: WordProduct, a: Value, b: Value, addend: Value) -> Value:
    """Adds to each lane the products of the elements that it holds in `a` and in `b`."""
    a, b = unify(a, b)
    if product.intrinsic is None:
        return addend + a.to(I32) * b.to(I32)
    element = BF16 if product.a.kind == "float" else Type("int", product.operand_bits or product.a.bits)
    operand = element.vector(a.type.lanes * 32 // element.bits)
    factors = [a.k.pure(operand, f"bitcast {factor.typed} to {operand}") for factor in (a, b)]
    if product.accumulates:
        total: Value = a.k.call(product.intrinsic, addend.type, addend, *factors)
        return total
    products: Value = a.k.call(product.intrinsic, addend.type, *factors)
    return addend + products
