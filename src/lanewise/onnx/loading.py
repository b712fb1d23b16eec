"""Turns a model into a flat list of checked nodes. Functions, the model's and the standard's, are expanded."""

import collections
import functools
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from lanewise.onnx import types
from lanewise.onnx.errors import InvalidModelError, UnsupportedModelError
from lanewise.onnx.files import ModelFile
from lanewise.onnx.halves import widened
from lanewise.onnx.nodes import ABSENT, Node, Values
from lanewise.onnx.operators import Call, Operator, extension_schema, find_operator, merged
from lanewise.onnx.operators.control import Subgraph, with_captures
from lanewise.onnx.ordering import in_order
from lanewise.onnx.schemas import FIRST_OPSET, LAST_OPSET, Schema, find_schema

MAX_NODES = 250_000
MAX_NESTING = 32

_UNKNOWN = "?"
"""The type of what follows from an unsupported node."""
_LITERALS = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}

Attributes = Mapping[str, onnx.AttributeProto]


class _Scope(NamedTuple):
    names: MutableMapping[str, int]
    nodes: list[Node]
    opsets: Mapping[str, int]
    attributes: Attributes
    """Those of the call, within a function."""
    depth: int
    wide: dict[int, int]
    """The float32 twins of float16 values."""


class _NodeError(InvalidModelError):
    """Already names its node."""


class LoadedModel:
    def __init__(self, file: ModelFile) -> None:
        self._file, model = file, file.model
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._missing: set[str] = set()
        self._makers: dict[int, Node] = {}
        self._count = 0
        self.types = [""]
        self.constants: Values = {ABSENT: None}
        scope = _Scope({}, [], _opsets(model.opset_import), {}, 0, {})
        inputs, outputs = self._graph(model.graph, scope, ())
        if self._missing:
            raise UnsupportedModelError(f"the model needs what lanewise lacks: {'; '.join(sorted(self._missing))}")
        self.nodes = scope.nodes
        self.inputs = {each.name: value for each, value in zip(model.graph.input, inputs, strict=True)}
        self.outputs = {each.name: value for each, value in zip(model.graph.output, outputs, strict=True)}
        for each, value in zip(model.graph.output, outputs, strict=True):
            if (declared := types.declared_type(each.type)) not in ("", self.types[value]):
                raise InvalidModelError(f"the output {each.name!r} is {self.types[value]}, but declared as {declared}")

    def _value(self, kind: str) -> int:
        if kind not in types.SUPPORTED and kind != _UNKNOWN:
            self._missing.add(f"values of type {types.short(kind)}")
        self.types.append(kind if kind in types.SUPPORTED else _UNKNOWN)
        return len(self.types) - 1

    def _constant(self, tensor: onnx.TensorProto) -> int:
        value = self._value(types.tensor_type(tensor.data_type))
        if self.types[value] != _UNKNOWN:
            self.constants[value] = self._file.constant(tensor)
        return value

    def _graph(self, graph: onnx.GraphProto, scope: _Scope, given: Sequence[str]) -> tuple[list[int], list[int]]:
        """A subgraph need not declare its inputs' types, which are then the `given` ones."""
        own = {tensor.name: self._constant(tensor) for tensor in graph.initializer}
        if graph.sparse_initializer:
            self._missing.add("sparse initializers")
            own |= {each.values.name: self._value(_UNKNOWN) for each in graph.sparse_initializer}
        if len({each.name for each in graph.input}) < len(graph.input):
            raise InvalidModelError("two inputs of the graph have the same name")
        for position, each in enumerate(graph.input):
            if each.name not in own:
                if not (kind := types.declared_type(each.type) or "".join(given[position : position + 1])):
                    raise InvalidModelError(f"the input {each.name!r} has no type")
                own[each.name] = self._value(kind)
        scope.names.update(own)
        self._nodes(in_order(graph.node, own), scope)
        return [own[each.name] for each in graph.input], [_lookup(each.name, scope) for each in graph.output]

    def _nodes(self, nodes: Sequence[onnx.NodeProto], scope: _Scope) -> None:
        self._count += len(nodes) + 1
        if self._count > MAX_NODES:
            raise UnsupportedModelError(f"with its functions expanded, the model has more than {MAX_NODES:,} nodes")
        if scope.depth > MAX_NESTING:
            raise UnsupportedModelError(f"the model's functions and subgraphs recurse, or nest over {MAX_NESTING} deep")
        for node in nodes:
            try:
                scope.names.update(zip(node.output, self._node(node, scope), strict=False))
            except _NodeError:
                raise
            except InvalidModelError as error:
                name = node.name or "".join(map(str, node.output[:1]))
                raise _NodeError(f"the {node.op_type} node {name!r} is invalid: {error}") from None

    def _node(self, node: onnx.NodeProto, scope: _Scope) -> Sequence[int]:
        domain = "" if node.domain == "ai.onnx" else node.domain
        title = f"{domain}.{node.op_type}" if domain else str(node.op_type)
        inputs = _trimmed([_lookup(name, scope) if name else ABSENT for name in node.input])
        attributes = _resolved(node.attribute, scope.attributes)
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._expand(function, node, inputs, attributes, scope)
        opset = scope.opsets.get(domain, 0)
        if not (schema := find_schema(domain, node.op_type, opset) or extension_schema(title)):
            return self._refuse(title, node, attributes, scope)
        if not domain and (opset > onnx.defs.onnx_opset_version() or not _is_known_version(schema, node.op_type)):
            last = min(LAST_OPSET, onnx.defs.onnx_opset_version())
            return self._refuse(f"opset {opset} (it reads {FIRST_OPSET} to {last})", node, attributes, scope)
        given = [self.types[value] for value in inputs]
        if _UNKNOWN in given:
            is_known = find_operator(title, schema, None)[0] or schema.has_body
            return self._refuse("" if is_known else title, node, attributes, scope)
        wanted = _trimmed([bool(name) for name in node.output])
        bound = schema.check(attributes, given, len(node.output))
        if not wanted:
            return []
        if title == "Constant":
            return self._literal(attributes)
        options = {name: self._option(each, scope, title, given) for name, each in attributes.items()}
        call = Call(options, given, wanted if title != "Split" else [True] * len(node.output))
        operator, reason = find_operator(title, schema, call)
        if operator:
            return self._apply(operator, call, title, node.name, schema, bound, inputs, scope)
        plain = onnx.NodeProto(op_type=node.op_type, domain=domain, input=node.input[: len(inputs)], output=node.output)
        for position, value in enumerate(inputs):  # a function's own optional input may be absent
            plain.input[position] = plain.input[position] if value else ""
        for name, each in attributes.items():
            plain.attribute.add().CopyFrom(each)
            plain.attribute[-1].name = name
        if function := schema.body(plain, given, opset):
            return self._expand(function, node, inputs, {**schema.defaults, **attributes}, scope)
        return self._refuse(f"{title} {reason}".strip(), node, {}, scope)

    def _refuse(self, what: str, node: onnx.NodeProto, attributes: Attributes, scope: _Scope) -> list[int]:
        """Carries on, into subgraphs too, so that one error lists all that is missing."""
        self._missing.update([what] if what else [])
        for attribute in attributes.values():
            if attribute.type == attribute.GRAPH:
                self._subgraph(attribute.g, scope, [_UNKNOWN] * len(attribute.g.input))
        return [self._value(_UNKNOWN) for _ in node.output]

    def _literal(self, attributes: Attributes) -> list[int]:
        if len(attributes) != 1:
            raise InvalidModelError(f"it has {len(attributes)} values, but takes one")
        [(name, attribute)] = attributes.items()
        if name == "value":
            return [self._constant(attribute.t)]
        if name not in _LITERALS:
            self._missing.add(f"Constant with {name}")
            return [self._value(_UNKNOWN)]
        array = np.array(onnx.helper.get_attribute_value(attribute), _LITERALS[name])
        return [self._constant(onnx.numpy_helper.from_array(array))]

    def _option(self, attribute: onnx.AttributeProto, scope: _Scope, title: str, given: Sequence[str]) -> Any:
        if attribute.type == attribute.GRAPH:
            return self._subgraph(
                attribute.g, scope, ["tensor(int64)", types.BOOL, *given[2:]] if title == "Loop" else given
            )
        if attribute.type == attribute.TENSOR:
            return self._file.array(attribute.t)
        if attribute.type == attribute.STRINGS:
            return [text.decode(errors="replace") for text in attribute.strings]
        value = onnx.helper.get_attribute_value(attribute)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _subgraph(self, graph: onnx.GraphProto, outer: _Scope, given: Sequence[str]) -> Subgraph:
        first_own = len(self.types)
        scope = outer._replace(names=collections.ChainMap({}, outer.names), nodes=[], depth=outer.depth + 1, wide={})
        inputs, outputs = self._graph(graph, scope, given)
        read = {*outputs, *(value for node in scope.nodes for value in node.inputs)}
        captured = sorted(value for value in read if value < first_own and value not in self.constants)
        constants = {value: self.constants[value] for value in read if value in self.constants}
        kinds = [self.types[value] for value in inputs], [self.types[value] for value in outputs]
        return Subgraph(scope.nodes, constants, inputs, captured, outputs, *kinds)

    def _expand(
        self, function: onnx.FunctionProto, node: onnx.NodeProto, inputs: list[int], given: Attributes, outer: _Scope
    ) -> list[int]:
        if len(inputs) > len(function.input) or len(node.output) > len(function.output):
            raise InvalidModelError("it has more inputs or outputs than its function")
        names = dict.fromkeys(function.input, ABSENT) | dict(zip(function.input, inputs, strict=False))
        attributes = {**{each.name: each for each in function.attribute_proto}, **given}
        opsets = {**outer.opsets, **_opsets(function.opset_import)}
        scope = _Scope(names, outer.nodes, opsets, attributes, outer.depth + 1, outer.wide)
        self._nodes(in_order(function.node, names), scope)
        pairs = zip(function.output, node.output, strict=False)
        return [_lookup(inner, scope) if name else ABSENT for inner, name in pairs]

    def _apply(
        self,
        operator: Operator,
        call: Call,
        title: str,
        name: str,
        schema: Schema,
        bound: Mapping[str, str],
        inputs: list[int],
        scope: _Scope,
    ) -> tuple[int, ...]:
        bodies = {key: each for key, each in call.options.items() if isinstance(each, Subgraph)}
        if any(_UNKNOWN in body.output_types for body in bodies.values()):
            return tuple(self._value(_UNKNOWN) for _ in call.wanted)
        stated = operator.gives(call) if operator.gives else ()
        kinds = [
            "".join(stated[position : position + 1]) or schema.output_type(position, bound)
            for position in range(len(call.wanted))
        ]
        if not all(schema.allows_output(position, kind) for position, kind in enumerate(kinds)):
            raise InvalidModelError(f"it cannot give outputs of the types {[types.short(kind) for kind in kinds]}")
        outputs = tuple(
            self._value(kind) if is_named else ABSENT for kind, is_named in zip(kinds, call.wanted, strict=True)
        )
        compute, static = operator.bound(call), tuple(n for n in operator.static if inputs[n : n + 1] > [ABSENT])
        if bodies:
            captured = sorted({value for body in bodies.values() for value in body.captured})
            compute, inputs = functools.partial(with_captures, compute, bodies, captured), inputs + captured
        made = Node(title, name, compute, tuple(inputs), outputs, operator.place(call, kinds), static, operator.indices)
        made = merged(made, self._makers.get(inputs[0]) if inputs else None)
        self._makers.update(dict.fromkeys(outputs[:1], made))
        scope.nodes.extend(widened(made, operator, self.types, scope.wide, self._value))
        return outputs


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if each.domain == "ai.onnx" else each.domain: each.version for each in imports}


def _is_known_version(schema: Schema, name: str) -> bool:
    """An older opset serves where the operator has not changed since."""
    oldest = find_schema("", name, FIRST_OPSET)
    return bool((oldest.version if oldest else 0) <= schema.version <= LAST_OPSET)


def _lookup(name: str, scope: _Scope) -> int:
    if name not in scope.names:
        raise InvalidModelError(f"nothing defines the value {name!r}")
    return scope.names[name]


def _trimmed(items: list[Any]) -> list[Any]:
    while items and not items[-1]:
        items.pop()
    return items


def _resolved(attributes: Iterable[onnx.AttributeProto], of_call: Attributes) -> Attributes:
    """Within a function, an attribute may refer to one of the call's, and is absent if that is."""
    return {
        each.name: of_call[each.ref_attr_name] if each.ref_attr_name else each
        for each in attributes
        if not each.ref_attr_name or each.ref_attr_name in of_call
    }
