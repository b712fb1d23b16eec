"""`jit`: a function of lanewise calls, traced once for each kind of arguments."""

import functools
import inspect
import sys
import time
import types
from annotationlib import Format
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lanewise.api import settings
from lanewise.api.arrays import Array, find_symbolic
from lanewise.api.dispatch import decline
from lanewise.api.settings import Settings, current_scope
from lanewise.graph.compiled import Compiled, StepTime
from lanewise.graph.structure import Structure, all_match, builder, flatten, rebuild
from lanewise.graph.traced import Traced, node_of, placeholder
from lanewise.runtime.memory import ArrayForm
from lanewise.runtime.native import Keeper, NativeCall
from lanewise.targets import is_emulated

__all__ = ["jit"]

_MOST_SPECIALISATIONS = 256


def compile_graph(
    inputs: Sequence[Traced], outputs: Sequence[Any], chosen: Settings | None = None, keeper: Keeper | None = None
) -> Compiled:
    """The inputs are placeholders. Call what it gives with an array for each, to get a list of the outputs."""
    traced = [each if isinstance(each, Traced) else Traced(node_of(each)) for each in outputs]
    nodes, forms = [each.node for each in traced], [each.form for each in traced]
    return Compiled([each.node for each in inputs], nodes, forms, chosen or settings.current(), keeper)


class Arguments(NamedTuple):
    structure: Structure
    arrays: list[Array]
    names: list[str]


class Specialisation(NamedTuple):
    compiled: Compiled
    results: Structure
    result_names: list[str]


class Jitted:
    """What `jit` gives."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"function must be callable, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._keeper = function, Keeper()
        self._parameters = _positional_names(function)
        self._specialisations: dict[Any, Specialisation] = {}
        self._recent: tuple[Settings | None, tuple[str, ...], NativeCall] = None, (), decline

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = getattr(self, "__qualname__", "")
        holder: Any = sys.modules.get(self.__module__)
        is_decorator = functools.reduce(lambda outer, part: getattr(outer, part, None), name.split("."), holder) is self
        return name if is_decorator else (Jitted, (self._function,))

    def __get__(self, instance: object, _: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"jit({self._function!r})"

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        recent_settings, keywords, recent = self._recent
        if recent_settings is current_scope().settings and keywords == (tuple(named) if named else ()):
            result = recent(None, None, *positional, *named.values()) if named else recent(None, None, *positional)
            if result is not None:
                return result
        arguments, chosen = self.read(positional, named), settings.current()
        if find_symbolic(arguments.arrays) is not None:
            return self._function(*positional, **named)
        compiled, results, _ = self.specialise(arguments, chosen)
        call = compiled.native
        started = time.perf_counter()
        arrays = compiled(*arguments.arrays)
        if chosen.verbose:
            elapsed = (time.perf_counter() - started) * 1e3
            print(f"# {self!r}: {len(compiled.lowered.plan.steps)} steps, {elapsed:.4f} ms", file=sys.stderr)
        elif results.kind is not type(None) and not is_emulated(chosen.target):
            self._recent = chosen, tuple(named), _repeater(compiled, call, arguments.structure.parts or (), results)
        return rebuild(results, iter(arrays))

    def explain(self, /, *positional: Any, **named: Any) -> str:
        """The fused calls that these arguments would run, with their algorithms."""
        return self.specialise(self.read(positional, named), settings.current()).compiled.explain()

    def profile(self, /, *positional: Any, repeats: int = 10, **named: Any) -> list[StepTime]:
        """The median time of each fused call."""
        arguments = self.read(positional, named)
        return self.specialise(arguments, settings.current()).compiled.profile(*arguments.arrays, repeats=repeats)

    def read(self, positional: Sequence[Any], named: dict[str, Any]) -> Arguments:
        arrays: list[Array] = []
        names: list[str] = []
        known = [*self._parameters[: len(positional)], *map(str, range(len(self._parameters), len(positional))), *named]
        parts = [
            flatten(value, name, arrays, names)
            for name, value in zip(known, (*positional, *named.values()), strict=True)
        ]
        return Arguments(Structure(list, tuple(named), tuple(parts)), arrays, names)

    def specialise(self, arguments: Arguments, chosen: Settings, forms: Sequence[ArrayForm] = ()) -> Specialisation:
        forms = tuple(forms or map(ArrayForm.of, arguments.arrays))
        key = (chosen, arguments.structure, forms)
        found = self._specialisations.get(key)
        if found is None:
            found = self._trace(arguments.structure, forms, chosen)
            # Other threads may be reading the dictionary, so it is replaced and never changed.
            self._specialisations = dict([*self._specialisations.items(), (key, found)][-_MOST_SPECIALISATIONS:])
        return found

    def _trace(self, structure: Structure, forms: Sequence[ArrayForm], chosen: Settings) -> Specialisation:
        inputs = [placeholder(form) for form in forms]
        values, keywords = rebuild(structure, iter(inputs)), tuple(structure.detail)  # type: ignore[arg-type, var-annotated]
        count = len(values) - len(keywords)
        returned = self._function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))
        outputs: list[Array] = []
        names: list[str] = []
        results = flatten(returned, "", outputs, names)
        return Specialisation(compile_graph(inputs, outputs, chosen, self._keeper), results, names)


def _repeater(compiled: Compiled, call: NativeCall, parameters: Sequence[Structure], results: Structure) -> NativeCall:
    """Like the native call, it declines other arguments. But it takes and gives them nested as the function does."""
    is_flat, build, attempt = all(part.kind is None for part in parameters), builder(results), compiled.attempt
    if is_flat and results.kind is None and len(compiled.results) == 1:
        return call

    def repeat(_settings: None, _out: None, *values: Any) -> Any:
        arrays: list[Any] = []
        if is_flat or all_match(parameters, values, arrays):
            outputs = attempt(call, values if is_flat else arrays)
            return outputs and build(outputs)
        return None

    return repeat


def _positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values()
    except ValueError:  # some built-in functions have none to read
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def jit(function: Callable[..., Any]) -> Jitted:
    """Traces a function of lanewise calls into one fused native call.

    It is traced for each new combination of shapes, types and strides, and of arguments that are not arrays.
    The arrays and layers that it captures are constants, with the values that they have when it is traced.
    """
    return Jitted(function)
