"""Checks a node against the standard's definition of its operator, and finds its results' types.

This is Python, not the onnx package's checker and shape inference, so that no damaged file reaches native code.
"""

import functools
import inspect
from annotationlib import type_repr
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import onnx

from lanewise.onnx.errors import InvalidModelError
from lanewise.onnx.types import FLOATS, INTEGERS, short, tensors, type_proto

FIRST_OPSET, LAST_OPSET = 7, 29

_ANY_TENSOR = FLOATS | INTEGERS | tensors("bool int4 uint4")
_ATTRIBUTE_KINDS = {"int": "INT", "float": "FLOAT", "str": "STRING", "Ints": "INTS", "Floats": "FLOATS"}


class _Parameter(NamedTuple):
    name: str
    variable: str
    allowed: frozenset[str]
    is_required: bool
    is_homogeneous: bool


def _parameters(formals: Sequence[Any]) -> list[_Parameter]:
    return [
        _Parameter(each.name, each.type_str, frozenset(each.types), each.option.name != "Optional", each.is_homogeneous)
        for each in formals
    ]


class Schema:
    """Copied out of the onnx package, whose every attribute is slow to read."""

    def __init__(self, definition: Any, is_partial: bool = False) -> None:
        """A partial one lacks the inputs and attributes that lanewise does not support."""
        self._is_partial = is_partial
        self._definition, self.version = definition, definition.since_version
        self._inputs, self._outputs = _parameters(definition.inputs), _parameters(definition.outputs)
        self._input_counts = range(definition.min_input, 1 << 31 if is_partial else definition.max_input + 1)
        self._output_counts = range(definition.min_output, definition.max_output + 1)
        self.has_body = definition.has_function or definition.has_context_dependent_function
        attributes = definition.attributes.items()
        self._kinds = {name: int(each.type) for name, each in attributes}
        self._required = {name for name, each in attributes if each.required}
        self.defaults = {name: each.default_value for name, each in attributes if each.default_value.type}

    def check(self, attributes: Mapping[str, Any], types: Sequence[str], outputs: int) -> dict[str, str]:
        """Gives the type that each type variable stands for. An absent input's type is empty."""
        for what, count, allowed in ("in", len(types), self._input_counts), ("out", outputs, self._output_counts):
            if count not in allowed:
                limit = f"at least {allowed[0]}" if count < allowed[0] else f"at most {allowed[-1]}"
                raise InvalidModelError(f"it has {count} {what}puts, but takes {limit}")
        for name, attribute in attributes.items():
            if name not in self._kinds:
                if self._is_partial and attribute.type != attribute.GRAPH:
                    continue
                raise InvalidModelError(f"its version {self.version} has no attribute {name!r}")
            if attribute.type != self._kinds[name]:
                wanted = onnx.AttributeProto.AttributeType.Name(self._kinds[name]).lower()
                raise InvalidModelError(f"its attribute {name!r} must be of type {wanted}")
        if missing := self._required.difference(attributes):
            raise InvalidModelError(f"it lacks the attribute {min(missing)!r}")
        bound: dict[str, str] = {}
        is_cut = self._is_partial and self._inputs[-1].is_homogeneous
        for position, given in enumerate(types[: len(self._inputs)] if is_cut else types):
            name, variable, allowed_types, is_required, is_homogeneous = _at(self._inputs, position)
            if not given and is_required:
                raise InvalidModelError(f"it lacks the input {name}")
            if given and given not in allowed_types:
                listed = ", ".join(sorted(map(short, allowed_types)))
                raise InvalidModelError(f"its input {name} is {short(given)}; it must be one of {listed}")
            if given and is_homogeneous and bound.setdefault(variable, given) != given:
                raise InvalidModelError(f"its input {name} is {short(given)}, but another is {short(bound[variable])}")
        return bound

    def output_type(self, position: int, bound: Mapping[str, str]) -> str:
        """Empty if it depends on more than the inputs' types."""
        _, variable, allowed, _, _ = _at(self._outputs, position)
        return bound.get(variable) or (min(allowed) if len(allowed) == 1 else "")

    def allows_output(self, position: int, name: str) -> bool:
        return name in _at(self._outputs, position).allowed

    def body(self, node: onnx.NodeProto, types: Sequence[str], opset: int) -> onnx.FunctionProto | None:
        """The operator in terms of others, if the standard defines it so."""
        definition = self._definition
        if versions := definition.context_dependent_function_opset_versions:
            protos = [type_proto(name).SerializeToString() for name in types]
            try:
                text = definition.get_context_dependent_function_with_opset_version(
                    _nearest(versions, opset), node.SerializeToString(), protos
                )
            except RuntimeError, ValueError, IndexError, onnx.shape_inference.InferenceError:
                return None
        elif versions := definition.function_opset_versions:
            text = definition.get_function_with_opset_version(_nearest(versions, opset))
        else:
            return None
        return onnx.FunctionProto.FromString(text) if text else None


def _at(parameters: Sequence[_Parameter], position: int) -> _Parameter:
    """The last may repeat."""
    return parameters[min(position, len(parameters) - 1)]


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


@functools.lru_cache(maxsize=1024)
def find_schema(domain: str, name: str, opset: int) -> Schema | None:
    try:
        return Schema(onnx.defs.get_schema(name, opset, domain))
    except onnx.defs.SchemaError, TypeError:
        return None


def schema_of_signature(parameters: Mapping[str, inspect.Parameter]) -> Schema:
    """Positional parameters are inputs, and the others attributes. An output has the first input's type."""
    made = onnx.defs.OpSchema
    option, inputs, attributes = made.FormalParameterOption, [], []
    for name, each in parameters.items():
        annotation = type_repr(each.annotation)
        if each.kind == each.KEYWORD_ONLY and (kind := _ATTRIBUTE_KINDS.get(annotation.removesuffix(" | None"))):
            attributes.append(made.Attribute(name, getattr(made.AttrType, kind), required=each.default is each.empty))
        elif each.kind == each.VAR_POSITIONAL:
            inputs.append(made.FormalParameter(name, name, param_option=option.Variadic, is_homogeneous=False))
        elif each.kind == each.POSITIONAL_OR_KEYWORD:
            is_required = each.default is each.empty and not annotation.endswith("None")
            inputs.append(
                made.FormalParameter(name, name, param_option=option.Single if is_required else option.Optional)
            )
    outputs = [made.FormalParameter("y", inputs[0].name, param_option=option.Variadic)]
    constraints = [(each.name, sorted(_ANY_TENSOR), "") for each in inputs]
    definition = made(
        "extension", "", 1, inputs=inputs, outputs=outputs, type_constraints=constraints, attributes=attributes
    )
    return Schema(definition, is_partial=True)
