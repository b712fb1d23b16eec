"""The table of operators.

A translation is a function of a node's inputs, in order, and of its attributes, by name. It works alike on traced
values and on NumPy arrays, and gives a tuple if it has several results. A node with an input or an attribute that
the function has no parameter for is declined, so nothing is ever ignored by accident.
"""

import collections
import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import onnx

from lanewise.onnx import types
from lanewise.onnx.nodes import Place
from lanewise.onnx.schemas import Schema, schema_of_signature

Value = Any
"""A traced value or a NumPy array."""
type Ints = Sequence[int]
type Floats = Sequence[float]

Kind = Literal["kernel", "arithmetic", "movement", "shape", "numpy", "impure"]
"""`kernel` is always native. `arithmetic` is native on floats and truths, and NumPy's on integers, which must wrap
and stay exact. `movement` keeps the bits, so it serves any type."""

MICROSOFT = "com.microsoft."
_UNPREFIXED_EXTENSIONS = ("LayerNormalization", "SimplifiedLayerNormalization")
_COMPUTED = types.FLOATS | {types.BOOL}
_ANY_NUMBER = 1 << 31


class Call(NamedTuple):
    options: Mapping[str, Any]
    types: Sequence[str]
    """Of the inputs. An absent one's is empty."""
    wanted: Sequence[bool]
    """For each output."""


class Operator(NamedTuple):
    compute: Callable[..., Any]
    kind: Kind
    versions: range
    types: Collection[str]
    choices: Mapping[str, Collection[Any]]
    inputs: int
    outputs: int
    static: tuple[int, ...]
    indices: int | None
    gives: Callable[[Call], Sequence[str]] | None
    declines: Callable[[Call], str] | None
    signature: Mapping[str, inspect.Parameter]

    def objection(self, call: Call, schema: Schema) -> str:
        if call.types and call.types[0] and call.types[0] not in self.types:
            return f"of {types.short(call.types[0])}"
        if len(call.types) > self.inputs:
            return f"with more than {self.inputs} inputs"
        if len(call.wanted) > self.outputs:
            return f"with {len(call.wanted)} outputs"
        for name, value in call.options.items():
            if name in self.choices:
                if value not in self.choices[name]:
                    return f"with {name}={value!r}"
            elif name not in self.signature and not _is_default(value, schema.defaults.get(name)):
                return f"with {name}={value!r}"
        return self.declines(call) if self.declines else ""

    def bound(self, call: Call) -> Callable[..., Any]:
        options = {**call.options, "outputs": len(call.wanted)}
        return functools.partial(self.compute, **{name: options[name] for name in options if name in self.signature})

    def place(self, call: Call, results: Sequence[str]) -> Place:
        if self.kind == "arithmetic":
            data = [kind for position, kind in enumerate(call.types) if kind and position not in self.static]
            return "native" if _COMPUTED.issuperset(data) else "numpy"
        if self.kind == "movement":
            return "native" if results[0] in types.FLOATS else "either" if results[0] in types.TENSORS else "numpy"
        return "native" if self.kind == "kernel" else self.kind


_OPERATORS: dict[str, list[Operator]] = collections.defaultdict(list)


def operator[Function: Callable[..., Any]](
    name: str,
    kind: Kind = "kernel",
    *,
    of: Collection[str] | None = None,
    static: str = "",
    indices: int | None = None,
    since: int = 0,
    until: int = _ANY_NUMBER,
    outputs: int = 1,
    passes: Callable[..., Any] | None = None,
    gives: Callable[[Call], Sequence[str]] | None = None,
    declines: Callable[[Call], str] | None = None,
    **choices: Collection[Any],
) -> Callable[[Function], Function]:
    """Adds a translation. Of several for one name, the first that has no objection serves.

    `of` has the types of the first input. `static` names the inputs that are needed as Python numbers, as attributes
    are. `indices` is as in `Node`.
    `gives` states the results' types where the inputs' leave them open. `choices` are the attributes' accepted
    values. A parameter named `outputs` gets the node's number of outputs, and `**attributes` those that the function
    `passes` takes.
    """

    def add(compute: Function) -> Function:
        parameters = inspect.signature(compute).parameters
        kinds = [each.kind for each in parameters.values()]
        inputs = sum(each == inspect.Parameter.POSITIONAL_OR_KEYWORD for each in kinds)
        made = Operator(
            compute,
            kind,
            range(since, until + 1),
            of or (types.FLOATS if kind == "kernel" else types.SUPPORTED),
            choices,
            _ANY_NUMBER if inspect.Parameter.VAR_POSITIONAL in kinds else inputs,
            _ANY_NUMBER if "outputs" in parameters and outputs == 1 else outputs,
            tuple(map(list(parameters).index, static.split())),
            indices,
            gives,
            declines,
            {**parameters, **(_keywords(passes) if passes else {})},
        )
        _OPERATORS[name].append(made)
        return compute

    return add


def _keywords(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters
    return {name: each for name, each in parameters.items() if each.kind == each.KEYWORD_ONLY}


@functools.lru_cache(maxsize=256)
def extension_schema(name: str) -> Schema | None:
    """For an operator of ONNX Runtime's, which the standard does not define. Its translation's signature does."""
    if not (name in _OPERATORS and (name.startswith(MICROSOFT) or name in _UNPREFIXED_EXTENSIONS)):
        return None
    return schema_of_signature(_OPERATORS[name][0].signature)


def find_operator(name: str, schema: Schema, call: Call | None) -> tuple[Operator | None, str]:
    """The translation, or why there is none. With no call, any translation of that name."""
    reason = ""
    for candidate in _OPERATORS.get(name, ()):
        if schema.version in candidate.versions and not (call and (reason := candidate.objection(call, schema))):
            return candidate, ""
    return None, reason


def _is_default(value: Any, default: onnx.AttributeProto | None) -> bool:
    if default is None:
        return False
    return bool(value == (default.s.decode() if isinstance(value, str) else onnx.helper.get_attribute_value(default)))


def type_option(name: str, otherwise: str = "") -> Callable[[Call], Sequence[str]]:
    """For `gives`: the type that an attribute names, else another, else the first input's."""
    return lambda call: [
        types.tensor_type(call.options[name]) if call.options.get(name) else otherwise or "".join(call.types[:1])
    ]


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis is {axis}, but there are {rank} axes")
    return axis % rank


def listed(values: Any) -> list[Any]:
    """Exporters give a scalar for a vector of one, and the other way round."""
    return list(values) if isinstance(values, list | tuple) else [values]


def only(values: Any) -> Any:
    if not isinstance(values, list):
        return values
    if len(values) != 1:
        raise ValueError(f"an input has {len(values)} values, but must have one")
    return only(values[0])
