"""Layers: operators with their constants copied, and packed once."""

import inspect
import weakref
from annotationlib import Format
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from numpy.typing import ArrayLike, DTypeLike

from lanewise.api import operators, settings
from lanewise.api.arrays import (
    Array,
    as_numbers,
    as_operand,
    asked_dtype,
    find_symbolic,
    private_copy,
)
from lanewise.api.dispatch import Post, checked_post, decline, run, scale_places, trace_post
from lanewise.api.explanation import explanation
from lanewise.api.packing import with_packings
from lanewise.api.preparation import Prepared, Recipe, ScalePlaces, check_bias, make_callable, prepare, tensor_of
from lanewise.api.quantized import Quantized, ResultQuantization, Scales, split_quantized
from lanewise.api.settings import Settings, current_scope
from lanewise.codegen.compiler import compile_assembly
from lanewise.core.dtypes import CONVERTIBLE, FLOAT32, DType, require
from lanewise.core.expression import Trace
from lanewise.core.window import Ints, Padding
from lanewise.primitives.conv import Convolution
from lanewise.primitives.matmul import InnerProduct
from lanewise.primitives.planner import Operator
from lanewise.runtime.memory import ArrayForm
from lanewise.runtime.native import NativeCall

__all__ = ["AvgPool", "Conv", "Linear", "MaxPool"]

_PLANS_PER_LAYER = 64
_NO_SCALES = Scales((), None, None)


def _further_parameters(post: Post) -> list[str]:
    try:
        parameters = inspect.signature(post, annotation_format=Format.FORWARDREF).parameters.values()
    except ValueError:  # some built-in functions have none to read
        return []
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [parameter.name for parameter in positional[1:] if parameter.default is parameter.empty]


def _forms(arrays: Sequence[Array]) -> tuple[ArrayForm, ...]:
    return tuple(map(ArrayForm.of, arrays))


class _Definition(NamedTuple):
    """All of a layer that a pickle holds. The constants are the weights, what `post` captured, and its numbers."""

    operator: Operator
    traced: Trace
    parameters: list[str]
    weights: int
    constants: list[Array]
    weight_scales: Scales | None
    dtype: DType | None
    ending: ResultQuantization | None


class Layer:
    """Call it with `x`, and one more argument for each further parameter of `post`."""

    def __init__(self, operator: Operator, weights: Sequence[Array | Quantized], post: Post | None, dtype: Any) -> None:
        if (asked := asked_dtype(dtype)) is not None:
            require("dtype", asked, CONVERTIBLE)
        parameters = [] if post is None else _further_parameters(checked_post(post))
        traced, ending = (Trace(), None) if post is None else trace_post(post, len(parameters), asked)
        if ending:
            asked = ending.dtype if ending.scales else FLOAT32
        split = [split_quantized("weight", weight) for weight in weights]
        constants = [*(values for values, _ in split), *map(as_operand, traced.captured), *as_numbers(traced.numbers)]
        traced, scales = traced._replace(captured=(None,) * len(traced.captured)), split[0][1] if split else None
        self.__setstate__(_Definition(operator, traced, parameters, len(weights), constants, scales, asked, ending))

    def __getstate__(self) -> _Definition:
        return self._definition

    def __setstate__(self, definition: _Definition) -> None:
        # A pickle's out-of-band buffers may be shared too.
        self._definition = definition._replace(constants=[private_copy(each) for each in definition.constants])
        self._ending, self.parameters = definition.ending, definition.parameters
        """The names of the arguments that follow `x`."""
        self._scales = (definition.weight_scales, definition.ending and definition.ending.scales)
        self._constants = self._definition.constants + [a for each in self._scales if each for a in each.arrays]
        self._recent: NativeCall = decline
        self._recent_quantized: tuple[Any, NativeCall] = (None, decline)
        self._plans: dict[Any, tuple[Prepared, NativeCall]] = {}
        self._packed: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()

    def __call__(self, x: Any, *operands: Any, out: Any = None, **named: Any) -> Any:
        if not named:
            result = self._recent(current_scope().settings, out, x, *operands)
            if result is not None:
                return result
        if named:
            operands = self._in_order(operands, named)
        ending = self._ending
        if ending is None and type(x) is not Quantized:
            result, self._recent = self._run(x, operands, out)
            return result
        if ending is None:
            return self._call_quantized(x, operands, out)
        if ending.scales is None:
            return ending.later(self._call_quantized(x, operands, None), out=out)
        return ending.wrap(self._call_quantized(x, operands, ending.values_of(out)), out)

    def _call_quantized(self, x: Any, operands: tuple[Any, ...], out: Any) -> Array:
        values, scales = (x.values, x.scales) if type(x) is Quantized else (x, _NO_SCALES)
        kind, (recent_kind, recent) = (len(scales.arrays), scales[1:]), self._recent_quantized
        result: Array | None = None
        if kind == recent_kind:
            result = recent(current_scope().settings, out, values, *operands, *scales.arrays)
        if result is None:
            result, call = self._run(x, operands, out)
            self._recent_quantized = kind, call
        return result

    def _run(self, x: Any, operands: tuple[Any, ...], out: Any) -> tuple[Array, NativeCall]:
        inputs, x_scales = self.inputs(x, *operands), self.scale_places(x)
        if (symbolic := find_symbolic([*inputs, *self._constants], out)) is not None:
            return symbolic.record(self._recipe(len(inputs), x_scales), inputs, self, self._constants), decline
        return run(partial(self._find, x_scales), inputs, out)

    def explain(self, x: Any, *operands: Any, **named: Any) -> str:
        """The algorithm, tile and threads that this call would use, and why."""
        return explanation(self._plan_for(x, operands, named), settings.current())

    def assembly(self, x: Any, *operands: Any, **named: Any) -> str:
        """The kernels that this call would run, on the current target. Nothing is executed."""
        return "\n".join(
            compile_assembly(step.source.trace()) for step in self._plan_for(x, operands, named).plan.steps
        )

    def _in_order(self, operands: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        rest = self.parameters[len(operands) :]
        if len(operands) > len(self.parameters) or set(rest) != set(named):
            raise TypeError(
                f"this layer takes ({', '.join(['x', *self.parameters])}), as its post asks, "
                f"but was given ({', '.join(['x', *['an array'] * len(operands), *named])})"
            )
        return (*operands, *(named[name] for name in rest))

    def inputs(self, x: Any, /, *operands: Any, **named: Any) -> list[Array]:
        """The arguments of a call, checked, as arrays that native code can read. Any scales of `x` come last."""
        operands, (values, scales) = self._in_order(operands, named), split_quantized("x", x)
        return [values, *map(as_operand, operands), *(scales or _NO_SCALES).arrays]

    def scale_places(self, x: Any) -> ScalePlaces | None:
        return x.scales.places(1 + len(self.parameters)) if isinstance(x, Quantized) else None

    @property
    def computes_scales(self) -> bool:
        """Which takes a second call."""
        return self._ending is not None and self._ending.scales is None

    def prepare(
        self,
        chosen: Settings,
        forms: tuple[ArrayForm, ...],
        out: ArrayForm | None = None,
        x_scales: ScalePlaces | None = None,
    ) -> tuple[Prepared, list[Array]]:
        """A plan, and the constants that fill its slots after the inputs."""
        prepared = self._plan(chosen, out, forms, x_scales)
        return prepared, with_packings(prepared, chosen.threads, len(forms), self._constants, self._packed)

    def _plan_for(self, x: Any, operands: tuple[Any, ...], named: dict[str, Any]) -> Prepared:
        return self._plan(settings.current(), None, _forms(self.inputs(x, *operands, **named)), self.scale_places(x))

    def _plan(
        self, chosen: Settings, out: ArrayForm | None, forms: tuple[ArrayForm, ...], x_scales: ScalePlaces | None
    ) -> Prepared:
        recipe = self._recipe(len(forms), x_scales)
        return prepare(recipe, chosen, out, (*forms, *_forms(self._constants)), len(self._constants))

    def _recipe(self, first: int, x_scales: ScalePlaces | None) -> Recipe:
        """`first` is the place of the first constant."""
        operator, (program, captured, numbers), parameters, weights, constants, *_ = self._definition
        first_captured = first + weights
        weight_scales, result_scales = scale_places(self._scales, first + len(constants))
        return Recipe(
            operator,
            program,
            arguments=(0, first) if weights else (0,),
            bias=first + 1 if weights > 1 else None,
            operands=(*range(1, 1 + len(parameters)), *range(first_captured, first_captured + len(captured))),
            numbers=first_captured + len(captured) if numbers else None,
            dtype=self._definition.dtype,
            scalings=(x_scales, weight_scales) if weights else (x_scales,),
            result_scaling=result_scales,
        )

    def _find(
        self, x_scales: ScalePlaces | None, chosen: Settings, out: ArrayForm | None, forms: tuple[ArrayForm, ...]
    ) -> tuple[Prepared, NativeCall]:
        key = (chosen, out, forms, x_scales)
        found = self._plans.get(key)
        if found is None:
            prepared, constants = self.prepare(chosen, forms, out, x_scales)
            found = prepared, make_callable(prepared, chosen, out is not None, forms, constants)
            # Other threads may be reading the dictionary, so it is replaced and never changed.
            self._plans = dict([*self._plans.items(), (key, found)][-_PLANS_PER_LAYER:])
        return found

    def __repr__(self) -> str:
        options = [f"{name}={value!r}" for name, value in self._definition.operator._asdict().items()]  # type: ignore[attr-defined]
        weight = [f"weight{values.shape}" for values in self._constants[: min(1, self._definition.weights)]]
        return f"{type(self).__name__}({', '.join(weight + options)})"


def _weights(operator: Convolution | InnerProduct, weight: Any, bias: Any) -> list[Array | Quantized]:
    values, scales = split_quantized("weight", weight)
    tensor = tensor_of(0, ArrayForm.of(values))
    operator.check_weight(tensor._replace(dtype=FLOAT32) if scales else tensor)
    arrays = [] if bias is None else [as_operand(bias, "bias")]
    for array in arrays:
        check_bias(tensor_of(0, ArrayForm.of(array)), len(values))
    return [weight if scales else values, *arrays]


class Conv(Layer):
    """`conv` with its weights packed once. It serves any batch and spatial size, in either layout."""

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        post: Post | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        operator = operators.convolution(stride, padding, dilation, groups)
        super().__init__(operator, _weights(operator, weight, bias), post, dtype)


class Linear(Layer):
    """`linear` with its weights packed once."""

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        post: Post | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(InnerProduct(), _weights(InnerProduct(), weight, bias), post, dtype)


class MaxPool(Layer):
    """`max_pool` with its options fixed."""

    def __init__(
        self,
        kernel_size: Ints,
        *,
        stride: Ints | None = None,
        padding: Padding = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        post: Post | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        operator = operators.pooling("max", kernel_size, stride, padding, dilation, ceil_mode)
        operator.check_options()
        super().__init__(operator, [], post, dtype)


class AvgPool(Layer):
    """`avg_pool` with its options fixed."""

    def __init__(
        self,
        kernel_size: Ints,
        *,
        stride: Ints | None = None,
        padding: Padding = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        post: Post | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        kind = operators.average_kind(count_include_pad)
        operator = operators.pooling(kind, kernel_size, stride, padding, dilation, ceil_mode)
        operator.check_options()
        super().__init__(operator, [], post, dtype)
