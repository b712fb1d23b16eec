"""Writes a layer or a jitted function out for use from C."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lanewise.api import settings
from lanewise.api.arrays import Array
from lanewise.api.layers import Layer
from lanewise.api.recurrent_layer import RecurrentLayer
from lanewise.api.settings import Settings
from lanewise.core.layout import dense_strides, order_of
from lanewise.graph.jit import Jitted
from lanewise.runtime.c_header import c_header
from lanewise.runtime.export import Signature, export_plan
from lanewise.runtime.memory import ArrayForm
from lanewise.runtime.plan import FIRST_INPUT_SLOT, Plan
from lanewise.targets import named_target

__all__ = ["export"]

_C_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")


class ExportedFiles(NamedTuple):
    object: Path
    header: Path
    weights: Path


class _Model(NamedTuple):
    inputs: dict[str, ArrayForm]
    results: dict[str, ArrayForm]
    plan: Plan
    constants: dict[int, Array]
    index_checks: int = 0


def export(
    layer: Layer | RecurrentLayer | Jitted,
    examples: Any,
    folder: str | os.PathLike[str],
    *,
    target: str | None = None,
    name: str = "layer",
    threads: int = 8,
) -> ExportedFiles:
    """Writes `NAME.o`, `NAME.h` and `NAME.weights`, which run a layer or a jitted function with no Python.

    `examples` is an array, or a tuple or list with one for each argument. They fix the shapes and
    the layouts. The work is cut for at most `threads` threads.
    """
    if not isinstance(layer, Layer | RecurrentLayer | Jitted):
        raise TypeError(f"layer must be a lanewise layer, such as Conv, or what jit gives, not {type(layer).__name__}")
    if not isinstance(name, str) or not _C_NAME.fullmatch(name):
        error = ValueError if isinstance(name, str) else TypeError
        raise error(f"name is {name!r}; it must be an ASCII letter and up to 63 more letters, digits or underscores")
    if isinstance(layer, Layer) and layer.computes_scales:
        raise ValueError("the layer's post quantises with a computed scale, which C would not get; give it scale=")
    directory = Path(folder)
    chosen = settings.current()._replace(
        target=named_target(settings.current().target.name if target is None else target, "target"),
        threads=settings.thread_count("threads", threads),
    )
    given = examples if isinstance(examples, tuple | list) and examples else [examples]
    model = _of_function(layer, given, chosen) if isinstance(layer, Jitted) else _of_layer(layer, given, chosen)
    prefix, slots = f"lw_{name}", model.plan.slots
    used = {slot: array for slot, array in model.constants.items() if slot in slots}
    signature = Signature(len(model.inputs), len(model.results), model.index_checks)
    object_code, weights = export_plan(prefix, chosen.target, model.plan, signature, used)
    header = c_header(name, prefix, chosen.target.full_name, model.inputs, model.results, len(weights))

    directory.mkdir(parents=True, exist_ok=True)
    files = ExportedFiles(*(directory / f"{name}.{suffix}" for suffix in ("o", "h", "weights")))
    for path, content in zip(files, (object_code, header.encode(), weights), strict=True):
        path.write_bytes(content)
    return files


def _c_names(prefix: str, names: Sequence[str]) -> list[str]:
    """One that C would refuse, or that is not the only one, gives way to its number."""
    return [
        f"{prefix}_{name if _C_NAME.fullmatch(name) and names.count(name) == 1 else number}"
        for number, name in enumerate(names, 1)
    ]


def _of_layer(layer: Layer | RecurrentLayer, examples: Sequence[Any], chosen: Settings) -> _Model:
    if isinstance(layer, RecurrentLayer):
        forms = {name: _dense(ArrayForm.of(array)) for name, array in layer.inputs(*examples).items()}
        prepared, constants = layer.prepare(chosen, forms)
    else:
        names = ["x", *_c_names("in", layer.parameters), "x_scale", "x_zero_point"]
        forms = {name: _dense(ArrayForm.of(array)) for name, array in zip(names, layer.inputs(*examples), strict=False)}
        prepared, constants = layer.prepare(chosen, tuple(forms.values()), None, layer.scale_places(examples[0]))
    return _Model(
        forms, {"y": prepared.result}, prepared.plan, dict(enumerate(constants, FIRST_INPUT_SLOT + len(forms)))
    )


def _of_function(function: Jitted, examples: Sequence[Any], chosen: Settings) -> _Model:
    arguments = function.read(examples, {})
    forms = [_dense(ArrayForm.of(array)) for array in arguments.arrays]
    compiled, _, names = function.specialise(arguments, chosen, forms)
    if not names:
        raise ValueError("the function returns no array, so there is nothing to export")
    plan, constants, _ = compiled.lowered
    return _Model(
        dict(zip(_c_names("in", arguments.names), forms, strict=True)),
        dict(zip(["y"] if names == [""] else _c_names("out", names), compiled.results, strict=False)),
        plan,
        dict(enumerate(constants, FIRST_INPUT_SLOT + len(forms) + len(compiled.results) - 1)),
        len(compiled.index_sizes),
    )


def _dense(form: ArrayForm) -> ArrayForm:
    """In C an array has no gaps, whatever view the example was."""
    strides = dense_strides(form.shape, order_of(form.shape, form.strides))
    return form._replace(strides=tuple(stride * form.dtype.itemsize for stride in strides))
