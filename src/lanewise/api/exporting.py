"""Writes a layer out for use from C."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from lanewise.api import settings
from lanewise.api.layers import Layer
from lanewise.api.recurrent_layer import RecurrentLayer
from lanewise.core.layout import dense_strides, order_of
from lanewise.runtime.c_header import c_header
from lanewise.runtime.export import export_plan
from lanewise.runtime.memory import ArrayForm
from lanewise.runtime.plan import FIRST_INPUT_SLOT
from lanewise.targets import named_target

_C_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")


class ExportedFiles(NamedTuple):
    object: Path
    header: Path
    weights: Path


def export(
    layer: Layer | RecurrentLayer,
    examples: Any,
    folder: str | os.PathLike[str],
    *,
    target: str | None = None,
    name: str = "layer",
    threads: int = 8,
) -> ExportedFiles:
    """Writes `NAME.o`, `NAME.h` and `NAME.weights`, which run the layer with no Python on the device.

    `examples` is an array, or a tuple or list with one for each argument of the layer. They fix the shapes and
    the layouts. The work is cut for at most `threads` threads.
    """
    if not isinstance(layer, Layer | RecurrentLayer):
        raise TypeError(f"layer must be a lanewise layer, such as Conv, not {type(layer).__name__}")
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
    x, *operands = examples if isinstance(examples, tuple | list) and examples else [examples]
    if isinstance(layer, RecurrentLayer):
        forms = {name: _dense(ArrayForm.of(array)) for name, array in layer.inputs(x, *operands).items()}
        prepared, constants = layer.prepare(chosen, forms)
    else:
        names = [f"in_{each}" if _C_NAME.fullmatch(each) else f"in_{n}" for n, each in enumerate(layer.parameters, 1)]
        named = zip(["x", *names, "x_scale", "x_zero_point"], layer.inputs(x, *operands), strict=False)
        forms = {name: _dense(ArrayForm.of(array)) for name, array in named}
        prepared, constants = layer.prepare(chosen, tuple(forms.values()), None, layer.scale_places(x))

    prefix, first_slot = f"lw_{name}", FIRST_INPUT_SLOT + len(forms)
    used = {slot: array for slot, array in enumerate(constants, first_slot) if slot in prepared.plan.slots}
    object_code, weights = export_plan(prefix, chosen.target, prepared.plan, len(forms), used)
    header = c_header(name, prefix, chosen.target.full_name, {**forms, "y": prepared.result}, len(weights))

    directory.mkdir(parents=True, exist_ok=True)
    files = ExportedFiles(*(directory / f"{name}.{suffix}" for suffix in ("o", "h", "weights")))
    for path, content in zip(files, (object_code, header.encode(), weights), strict=True):
        path.write_bytes(content)
    return files


def _dense(form: ArrayForm) -> ArrayForm:
    """In C an array has no gaps, whatever view the example was."""
    strides = dense_strides(form.shape, order_of(form.shape, form.strides))
    return form._replace(strides=tuple(stride * form.dtype.itemsize for stride in strides))
