"""`vjp`: a function's result, and the function that pulls a cotangent back to its arguments."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from lanewise.api import settings
from lanewise.api.arrays import Array, as_array, find_symbolic
from lanewise.api.quantized import Quantized
from lanewise.graph.gradients.halves import Halves, gradients_of, is_float, substituted
from lanewise.graph.gradients.tape import Tape
from lanewise.graph.jit import Jitted
from lanewise.graph.nodes import Node, Shape, ordered, rewritten
from lanewise.graph.structure import Structure, flatten, rebuild
from lanewise.graph.traced import Traced, node_of, placeholder
from lanewise.runtime.memory import ArrayForm

_MOST_GRAPHS = 64


class _Signature(NamedTuple):
    """All that a pullback knows of the function."""

    arguments: Structure
    has_gradient: list[bool]
    results: Structure
    """Of the result and of anything auxiliary."""
    shapes: list[Shape]
    """Of the result's arrays."""


class _Recent:
    """The values that were used last."""

    def __init__(self) -> None:
        self._values: OrderedDict[Hashable, Any] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if (value := self._values.get(key)) is not None:
                self._values.move_to_end(key)
            return value

    def add(self, key: Hashable, value: Any) -> Any:
        with self._lock:
            self._values[key] = value
            if len(self._values) > _MOST_GRAPHS:
                self._values.popitem(last=False)
        return value


_by_graph = _Recent()
_by_jitted: weakref.WeakKeyDictionary[Jitted, _Recent] = weakref.WeakKeyDictionary()


def vjp(function: Callable[..., Any], /, *arguments: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`y, pullback = vjp(f, *args)`. `pullback(dy)` gives a tuple with the gradient of each argument.

    An argument or a result may be a tuple, list or dict of arrays. What holds no floats has the gradient None.
    With `has_aux`, the function returns `y, aux`, and this gives `y, pullback, aux`.
    """
    if not callable(function):
        raise TypeError(f"function must be callable, not {type(function).__name__}")
    arrays: list[Array] = []
    structure, chosen = flatten(arguments, "argument", arrays, []), settings.current()
    forms, is_traced = tuple(map(ArrayForm.of, arrays)), find_symbolic(arrays) is not None
    # A jitted function has promised that what it captures never changes.
    known = _by_jitted.setdefault(function, _Recent()) if isinstance(function, Jitted) and not is_traced else None
    key = (chosen, structure, forms, has_aux)
    if known and (found := known.get(key)):
        return _run(found[0], found[1], arrays)

    variables = list(map(placeholder, forms))
    signature, outputs = _trace(function, structure, variables, has_aux)
    nodes, own = ordered([each.node for each in outputs], through_constants=True), {each.node for each in variables}
    if is_traced or any(node.kind == "input" and node not in own for node in nodes):
        return _join_trace(signature, variables, outputs, arrays)
    if known:
        halves = Halves(variables, (), outputs, len(signature.shapes), chosen)
        known.add(key, (signature, halves))
        return _run(signature, halves, arrays)
    captured = [node for node in nodes if _is_captured(node)]
    graph = (chosen, forms, len(signature.shapes), _described(nodes, variables, outputs))
    halves = _by_graph.get(graph)
    if halves is None:
        inputs = {node: placeholder(node.detail.form) for node in captured}
        lifted = rewritten(
            nodes, [each.node for each in outputs], lambda new, old: inputs[old].node if old in inputs else new
        )
        outputs = [Traced(node, each.order) for node, each in zip(lifted, outputs, strict=True)]
        halves = _by_graph.add(graph, Halves(variables, list(inputs.values()), outputs, len(signature.shapes), chosen))
    return _run(signature, halves, [*arrays, *(node.detail.load() for node in captured)])


def _trace(
    function: Callable[..., Any], structure: Structure, variables: Sequence[Traced], has_aux: bool
) -> tuple[_Signature, list[Traced]]:
    returned = function(*rebuild(structure, iter(variables)))
    if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise TypeError(f"has_aux is True, so the function must return a pair, not {type(returned).__name__}")
    arrays: list[Any] = []
    parts = [flatten(returned[0] if has_aux else returned, "", arrays, [])]
    shapes = [each.shape for each in arrays]
    if not shapes:
        raise TypeError("the function returned no array, so there is nothing to differentiate")
    parts += [flatten(returned[1], "aux", arrays, [])] if has_aux else []
    signature = _Signature(structure, list(map(is_float, variables)), Structure(tuple, None, tuple(parts)), shapes)
    return signature, [each if isinstance(each, Traced) else Traced(node_of(each)) for each in arrays]


def _is_captured(node: Node) -> bool:
    """An array known by its contents, unlike a layer's. It becomes an input, so that new values plan nothing anew."""
    return node.kind == "constant" and isinstance(node.detail.key, tuple)


def _described(nodes: Sequence[Node], variables: Sequence[Traced], outputs: Sequence[Traced]) -> Hashable:
    """Equal for graphs that compute the same from their variables and captured arrays."""
    places = {node: place for place, node in enumerate(nodes)}

    def detail(node: Node) -> Any:
        if node.kind == "constant":
            return node.detail.form if _is_captured(node) else node.detail.key
        return node.detail.hex() if node.kind == "number" else (type(node.detail), node.detail)

    return (
        tuple([(n.kind, detail(n), n.shape, n.dtype, n.real, *[places[each] for each in n.inputs]) for n in nodes]),
        tuple([places.get(each.node) for each in variables]),
        tuple([(places[each.node], each.order) for each in outputs]),
    )


def _run(signature: _Signature, halves: Halves, arrays: Sequence[Array]) -> tuple[Any, ...]:
    outputs, kept = halves.forward(arrays)

    def backward(cotangents: Sequence[Any]) -> Sequence[Any]:
        if find_symbolic(cotangents) is None:
            return halves.backward(kept, cotangents)
        return halves.traced_backward(list(map(node_of, kept)), _as_traced(cotangents))

    return _returned(signature, outputs, backward)


def _join_trace(
    signature: _Signature, variables: Sequence[Traced], outputs: Sequence[Traced], arrays: Sequence[Array]
) -> tuple[Any, ...]:
    """Both passes become part of the trace that is going on."""
    nodes, count = [each.node for each in outputs], len(signature.shapes)
    tape = Tape([each.node for each in variables], nodes[:count], nodes[count:])
    actual = {variable.node: node_of(array) for variable, array in zip(variables, arrays, strict=True)}
    results = [Traced(node, each.order) for node, each in zip(substituted(tape.outputs, actual), outputs, strict=True)]
    return _returned(signature, results, lambda given: gradients_of(tape, variables, _as_traced(given), actual))


def _as_traced(cotangents: Sequence[Any]) -> list[Traced | None]:
    return [None if each is None else Traced(node_of(each)) for each in cotangents]


def _returned(
    signature: _Signature, outputs: Sequence[Any], backward: Callable[[Sequence[Any]], Sequence[Any]]
) -> tuple[Any, ...]:
    def pullback(dy: Any) -> tuple[Any, ...]:
        """The gradient of each argument. `dy` is shaped as the result, and None in it stands for zeros."""
        assert signature.results.parts
        cotangents = list(_cotangents(signature.results.parts[0], dy, "dy", iter(signature.shapes)))
        found = iter(backward(cotangents))
        gradients = (next(found) if has_gradient else None for has_gradient in signature.has_gradient)
        return _rebuilt(signature.arguments, gradients)  # type: ignore[no-any-return]

    y, *aux = rebuild(signature.results, iter(outputs))
    return (y, pullback, *aux)


def _cotangents(structure: Structure, value: Any, name: str, shapes: Iterator[Shape]) -> Iterator[Any]:
    """One for each array of the result."""
    if structure.kind is None:
        array, shape = None if value is None else as_array(name, value), next(shapes)
        if array is not None and array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}; it must have the result's, {shape}")
        yield array
    elif structure.parts is not None:
        is_dict = structure.kind is dict
        keys: Any = structure.detail if is_dict else range(len(structure.parts))
        if value is not None and not isinstance(value, dict if is_dict else tuple | list):
            raise TypeError(
                f"{name} is {type(value).__name__}; it must be a {structure.kind.__name__}, as the result is"
            )
        if value is not None and set(value if is_dict else range(len(value))) != set(keys):
            found, wanted = (list(value), list(keys)) if is_dict else (len(value), len(keys))
            raise ValueError(f"{name} has {found} as its items; it must have the result's, {wanted}")
        for key, part in zip(keys, structure.parts, strict=True):
            yield from _cotangents(part, None if value is None else value[key], f"{name}[{key!r}]", shapes)


def _rebuilt(structure: Structure, gradients: Iterator[Any]) -> Any:
    """Shaped as the arguments, with None for whatever is not an array."""

    def blanked(part: Structure) -> Structure:
        if part.parts is None:
            return part if part.kind is None else Structure(type(None), (None,))
        return part._replace(kind=tuple if part.kind is Quantized else part.kind, parts=tuple(map(blanked, part.parts)))

    return rebuild(blanked(structure), gradients)
