"""The one graph form. A node is an array that never changes, and a graph is all that its outputs depend on.

| Kind | Inputs | Detail |
|---|---|---|
| input | | its `ArrayForm` |
| constant | | a `Stored` |
| number | | a float |
| apply | the operator's arguments | the `Operator` |
| quantize, dequantize | the values, the scale and any zero point | a `Grouping` |
| transpose, reshape, slice, broadcast, bitcast | one | see `views.py` |
| convert, or an operation of an elementwise program | they broadcast to the node's shape | |

A node has no layout. `post` and the bias are elementwise nodes like any other, until fusion.
"""

import functools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.api.arrays import Array, dtype_of
from lanewise.core.dtypes import FLOAT32, FLOAT64, DType
from lanewise.runtime.memory import ArrayForm

Shape = tuple[int, ...]

BOOL = dtype_of(np.dtype(np.bool_))
VIEWS = frozenset(("transpose", "reshape", "slice", "broadcast", "bitcast"))
TRUTHS = frozenset(
    ("less", "less_equal", "equal", "not_equal", *(f"logical_{op}" for op in ("and", "or", "xor", "not")))
)
_NOT_ELEMENTWISE = VIEWS | {"input", "constant", "number", "apply", "quantize", "dequantize"}


class Stored(NamedTuple):
    """Constants with equal keys hold the same values, and so share whatever is made of them."""

    key: Hashable
    form: ArrayForm
    load: Callable[[], Array]


class Grouping(NamedTuple):
    axis: int | None
    group_size: int | None


class Node:
    """`real` is the type that it is computed in, if it is computed."""

    __slots__ = ("detail", "dtype", "inputs", "is_constant", "kind", "real", "shape")

    def __init__(
        self, kind: str, inputs: tuple[Node, ...], shape: Shape, dtype: DType, detail: Any = None, real: DType = FLOAT32
    ) -> None:
        self.kind, self.inputs, self.shape, self.dtype, self.detail, self.real = (
            kind,
            inputs,
            shape,
            dtype,
            detail,
            real,
        )
        self.is_constant: bool = kind != "input"
        for each in inputs:
            if not each.is_constant:
                self.is_constant = False
                break

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_elementwise(self) -> bool:
        return self.kind not in _NOT_ELEMENTWISE

    def applies(self, kind: type | tuple[type, ...]) -> bool:
        return self.kind == "apply" and isinstance(self.detail, kind)

    def with_inputs(self, inputs: Sequence[Node], shape: Shape | None = None) -> Node:
        return Node(
            self.kind, tuple(inputs), self.shape if shape is None else shape, self.dtype, self.detail, self.real
        )

    def stored_as(self, dtype: DType) -> Node:
        """The same computation, rounded to another type."""
        return self if dtype == self.dtype else Node(self.kind, self.inputs, self.shape, dtype, self.detail, self.real)


def input_node(form: ArrayForm) -> Node:
    return Node("input", (), form.shape, dtype_of(form.dtype), form)


def constant_node(key: Hashable, form: ArrayForm, load: Callable[[], Array]) -> Node:
    return Node("constant", (), form.shape, dtype_of(form.dtype), Stored(key, form, load))


def number(value: float) -> Node:
    return _number(float(value).hex())  # which tells the two zeros apart


@functools.lru_cache(maxsize=1024)
def _number(spelled: str) -> Node:
    return Node("number", (), (), FLOAT64, float.fromhex(spelled))


def _as_number(node: Node) -> Node:
    """A constant that has one element, so that patterns can read it and kernels need no pointer for it."""
    base = node
    while base.kind in ("broadcast", "reshape", "transpose"):
        base = base.inputs[0]
    return number(base.detail.load().item()) if base.kind == "constant" and base.size == 1 else node


def common_shape(nodes: Iterable[Node]) -> Shape:
    return _common_shape(*[node.shape for node in nodes])


_common_shape = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)


def elementwise(kind: str, inputs: Sequence[Node], dtype: DType, real: DType, shape: Shape | None = None) -> Node:
    shape = common_shape(inputs) if shape is None else shape
    return Node(
        kind, tuple([_as_number(each) if each.is_constant else each for each in inputs]), shape, dtype, None, real
    )


def ordered(outputs: Sequence[Node], through_constants: bool = False) -> list[Node]:
    """Each node after its inputs. What no output depends on is left out, and as a rule so are constants."""
    nodes: list[Node] = []
    seen: set[Node] = set()
    path: list[Node] = []
    remaining = [iter(outputs)]
    while remaining:
        for node in remaining[-1]:
            if node not in seen and (through_constants or not node.is_constant):
                seen.add(node)
                path.append(node)
                remaining.append(iter(node.inputs))
                break
        else:
            remaining.pop()
            if path:
                nodes.append(path.pop())
    return nodes


def count_uses(nodes: Sequence[Node], outputs: Sequence[Node]) -> Counter[Node]:
    return Counter([*outputs, *[each for node in nodes for each in node.inputs]])


def rewritten(nodes: Sequence[Node], outputs: Sequence[Node], rule: Callable[[Node, Node], Node]) -> list[Node]:
    """The outputs, with each node replaced by `rule(node with its inputs replaced, node as it was)`."""
    replaced: dict[Node, Node] = {}
    for old in nodes:
        node = old
        if not replaced.keys().isdisjoint(old.inputs):
            node = old.with_inputs([replaced.get(each, each) for each in old.inputs])
        if (node := rule(node, old)) is not old:
            replaced[old] = node
    return [replaced.get(each, each) for each in outputs]
