"""The interface that ONNX Runtime's users know."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from lanewise.api import settings
from lanewise.core.window import integer
from lanewise.graph import Jitted, StepTime, jit
from lanewise.onnx.errors import InvalidModelError
from lanewise.onnx.feeds import Input, NodeArg, declared_shape
from lanewise.onnx.files import ModelFile, Source
from lanewise.onnx.loading import LoadedModel
from lanewise.onnx.nodes import Values
from lanewise.onnx.options import PROVIDER, SessionOptions, threads_of
from lanewise.onnx.program import Program, Stage

_KEPT_PROGRAMS = 16
_AS_SET = nullcontext()

Feeds = Mapping[str, Any]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A model, given as a path, bytes or an `onnx.ModelProto`. It is checked now, and compiled for each new shape.

    Of ONNX Runtime's other arguments, only `sess_options.intra_op_num_threads` has an effect.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **_: Any,
    ) -> None:
        self.__setstate__((threads_of(sess_options), ModelFile(path_or_bytes)))

    def __getstate__(self) -> tuple[int, ModelFile]:
        return self._threads, self._file

    def __setstate__(self, state: tuple[int, ModelFile]) -> None:
        self._threads, self._file = _, file = state
        self._model = model = LoadedModel(file)
        self._inputs = {each.name: Input(each, model.types[model.inputs[each.name]]) for each in file.model.graph.input}
        self._required = tuple(name for name, value in model.inputs.items() if value not in model.constants)
        self._all_outputs = tuple(each.name for each in file.model.graph.output)
        self._program = functools.lru_cache(_KEPT_PROGRAMS)(functools.partial(_program, model))
        try:
            self._program(self._required, self._all_outputs)
        except ValueError as error:
            raise InvalidModelError(f"a node on the model's constants fails: {error}") from error

    def get_inputs(self) -> list[NodeArg]:
        return [each for each in self._arguments("input", self._model.inputs) if each.name in self._required]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return [each for each in self._arguments("input", self._model.inputs) if each.name not in self._required]

    def get_outputs(self) -> list[NodeArg]:
        return self._arguments("output", self._model.outputs)

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def get_session_options(self) -> SessionOptions:
        options = SessionOptions()
        options.intra_op_num_threads = self._threads
        return options

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """There is only the CPU."""

    def disable_fallback(self) -> None:
        """There is none."""

    def get_modelmeta(self) -> ModelMetadata:
        model = self._file.model
        custom = {entry.key: entry.value for entry in model.metadata_props}
        return ModelMetadata(
            model.producer_name, model.graph.name, model.domain, model.doc_string, model.model_version, custom
        )

    def run(self, output_names: Sequence[str] | None, input_feed: Feeds, run_options: Any = None) -> list[Any]:
        """The named outputs, or with None all of them."""
        program, arguments = self._prepared(output_names, input_feed)
        with self._own_threads():
            return program.run(arguments)

    def _own_threads(self) -> AbstractContextManager[None]:
        return settings.threads(self._threads) if self._threads else _AS_SET

    def explain(self, input_feed: Feeds) -> str:
        """The steps that these inputs take, and how each is computed."""
        return "\n".join(filter(None, self._walk(input_feed, lambda stage, values: stage.explain(values))))

    def profile(self, input_feed: Feeds, repeats: int = 10) -> list[StepTime]:
        """The time of each fused step."""
        repeats, steps, start = integer("repeats", repeats), [], 0.0
        for own in self._walk(input_feed, lambda stage, values: stage.profile(values, repeats)):
            steps += [step._replace(start=start + step.start) for step in own]
            start = steps[-1].start + steps[-1].seconds if steps else start
        return steps

    def as_function(self, examples: Any) -> tuple[Jitted, dict[str, Any]]:
        """For `lanewise.export`: the model as a jitted function of one dict, and the examples as such a dict."""
        feeds = self.checked(examples)
        program, arguments = self._prepared(None, feeds)

        def model(_: dict[str, Any]) -> dict[str, Any]:  # the parameter's name would come before those of the arrays
            return dict(zip(_plain(self._all_outputs), program.trace(list(_.values())), strict=True))

        return jit(model), dict(zip(_plain(list(feeds)), arguments, strict=True))

    def checked(self, inputs: Any) -> dict[str, Any]:
        """Valid feeds in the model's order, from a dict, a list in that order, or the only input."""
        if not isinstance(inputs, Mapping):
            inputs = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(inputs) != len(self._required):
                raise ValueError(f"there are {len(inputs)} arrays, but the model takes {list(self._required)}")
            inputs = dict(zip(self._required, inputs, strict=True))
        return dict(
            zip([name for name in self._inputs if name in inputs], self._prepared(None, inputs)[1], strict=True)
        )

    def _arguments(self, side: str, values: Mapping[str, int]) -> list[NodeArg]:
        return [
            NodeArg(each.name, self._model.types[values[each.name]], declared_shape(each) or [])
            for each in getattr(self._file.model.graph, side)
        ]

    def _walk(self, feeds: Feeds, visit: Callable[[Stage, Values], Any]) -> list[Any]:
        program, arguments = self._prepared(None, feeds)
        values = dict(zip(program.inputs, arguments, strict=True))
        with self._own_threads():
            return [visit(stage, values) for stage in program.walk(values)]

    def _prepared(self, outputs: Sequence[str] | None, feeds: Feeds) -> tuple[Program, list[Any]]:
        if type(feeds) is not dict and not isinstance(feeds, Mapping):
            raise TypeError(f"input_feed must be a dict from input names to arrays, not {type(feeds).__name__}")
        is_collection = isinstance(outputs, Iterable) and not isinstance(outputs, str)
        wanted = tuple(outputs) if outputs is not None and is_collection else ()
        if outputs is not None and not (is_collection and all(isinstance(name, str) for name in wanted)):
            raise TypeError(f"output_names must be a list of names or None, not {outputs!r}")
        names = self._required
        if len(feeds) != len(names) or not all(name in feeds for name in names):
            if unknown := [name for name in feeds if name not in self._inputs]:
                raise ValueError(f"the model has no input {unknown[0]!r}; its inputs are {list(names)}")
            if missing := [name for name in names if name not in feeds]:
                raise ValueError(f"input_feed lacks {missing}; the model's inputs are {list(names)}")
            names = tuple(name for name in self._inputs if name in feeds)
        program = self._program(names, wanted or self._all_outputs)
        return program, [self._inputs[name].checked(feeds[name]) for name in names]


def _program(model: LoadedModel, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Program:
    if unknown := [name for name in outputs if name not in model.outputs]:
        raise ValueError(f"the model has no output {unknown[0]!r}; its outputs are {list(model.outputs)}")
    values = [model.inputs[name] for name in inputs], [model.outputs[name] for name in outputs]
    return Program(model.nodes, model.constants, *values)


def _plain(names: Sequence[str]) -> list[str]:
    """As C can spell them. Any that it cannot, or that then clash, are numbered."""
    plain = [re.sub(r"\W+", "_", str(name), flags=re.ASCII).strip("_") for name in names]
    return [
        name if name[:1].isalpha() and plain.count(name) == 1 else str(number) for number, name in enumerate(plain, 1)
    ]
