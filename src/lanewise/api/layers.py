"""Layers: operators with their constants copied, and packed once."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from lanewise.api import operators, settings
from lanewise.api.arrays import (
    Array,
    as_array,
    as_numbers,
    as_operand,
    asked_dtype,
    private_copy,
)
from lanewise.api.dispatch import Post, checked_post, decline, run
from lanewise.api.explanation import explanation
from lanewise.api.preparation import Prepared, Recipe, check_bias, make_callable, prepare, tensor_of, with_packings
from lanewise.api.settings import Settings, current_scope
from lanewise.codegen.compiler import compile_assembly
from lanewise.core.dtypes import CONVERTIBLE, require
from lanewise.core.expression import Trace, trace
from lanewise.core.window import Ints, Padding
from lanewise.primitives.conv import Convolution
from lanewise.primitives.matmul import InnerProduct
from lanewise.primitives.planner import Operator, Packing
from lanewise.runtime.memory import ArrayForm
from lanewise.runtime.native import NativeCall

_PLANS_PER_LAYER = 64


def _further_parameters(post: Post) -> list[str]:
    try:
        parameters = inspect.signature(post).parameters.values()
    except ValueError:  # some built-in functions have none to read
        return []
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [parameter.name for parameter in positional[1:] if parameter.default is parameter.empty]


def _forms(arrays: Sequence[Array]) -> tuple[ArrayForm, ...]:
    return tuple(map(ArrayForm.of, arrays))


class Layer:
    """Call it with `x`, and one more argument for each further parameter of `post`."""

    def __init__(self, operator: Operator, weights: Sequence[Array], post: Post | None, dtype: Any) -> None:
        if (asked := asked_dtype(dtype)) is not None:
            require("dtype", asked, CONVERTIBLE)
        self.parameters = [] if post is None else _further_parameters(checked_post(post))
        """The names of the arguments that follow `x`."""
        program, captured, numbers = Trace() if post is None else trace(post, len(self.parameters))
        self._constants = [*map(private_copy, (*weights, *map(as_operand, captured))), *as_numbers(numbers)]
        first = 1 + len(self.parameters)
        first_captured = first + len(weights)
        self._recipe = Recipe(
            operator,
            program,
            arguments=(0, first) if weights else (0,),
            bias=first + 1 if len(weights) > 1 else None,
            operands=(*range(1, first), *range(first_captured, first_captured + len(captured))),
            numbers=first_captured + len(captured) if numbers else None,
            dtype=asked,
        )
        self._forget_plans()

    def _forget_plans(self) -> None:
        self._recent: NativeCall = decline
        self._plans: dict[Any, tuple[Prepared, NativeCall]] = {}
        self._packed: weakref.WeakValueDictionary[Packing, Array] = weakref.WeakValueDictionary()

    def __call__(self, x: ArrayLike, *operands: ArrayLike, out: Array | None = None, **named: ArrayLike) -> Array:
        if not named:
            result: Array | None = self._recent(current_scope().settings, out, x, *operands)
            if result is not None:
                return result
        result, self._recent = run(self._find, self.inputs(x, *operands, **named), out)
        return result

    def explain(self, x: ArrayLike, *operands: ArrayLike, **named: ArrayLike) -> str:
        """The algorithm, tile and threads that this call would use, and why."""
        chosen = settings.current()
        return explanation(self._plan(chosen, None, _forms(self.inputs(x, *operands, **named))), chosen)

    def assembly(self, x: ArrayLike, *operands: ArrayLike, **named: ArrayLike) -> str:
        """The kernels that this call would run, on the current target. Nothing is executed."""
        plan = self._plan(settings.current(), None, _forms(self.inputs(x, *operands, **named))).plan
        return "\n".join(compile_assembly(step.source.trace()) for step in plan.steps)

    def inputs(self, x: Any, /, *operands: Any, **named: Any) -> list[Array]:
        """The arguments of a call, checked, as arrays that native code can read."""
        rest = self.parameters[len(operands) :]
        if len(operands) > len(self.parameters) or set(rest) != set(named):
            raise TypeError(
                f"this layer takes ({', '.join(['x', *self.parameters])}), as its post asks, "
                f"but was given ({', '.join(['x', *['an array'] * len(operands), *named])})"
            )
        return [as_array("x", x), *map(as_operand, (*operands, *(named[name] for name in rest)))]

    def prepare(
        self, chosen: Settings, forms: tuple[ArrayForm, ...], out: ArrayForm | None = None
    ) -> tuple[Prepared, list[Array]]:
        """A plan, and the constants that fill its slots after the inputs."""
        prepared = self._plan(chosen, out, forms)
        return prepared, with_packings(prepared, chosen, len(forms), self._constants, self._packed)

    def _plan(self, chosen: Settings, out: ArrayForm | None, forms: tuple[ArrayForm, ...]) -> Prepared:
        return prepare(self._recipe, chosen, out, (*forms, *_forms(self._constants)), len(self._constants))

    def _find(
        self, chosen: Settings, out: ArrayForm | None, forms: tuple[ArrayForm, ...]
    ) -> tuple[Prepared, NativeCall]:
        found = self._plans.get((chosen, out, forms))
        if found is None:
            prepared, constants = self.prepare(chosen, forms, out)
            found = prepared, make_callable(prepared, chosen, out is not None, forms, constants)
            # Other threads may be reading the dictionary, so it is replaced and never changed.
            self._plans = dict([*self._plans.items(), ((chosen, out, forms), found)][-_PLANS_PER_LAYER:])
        return found

    def __getstate__(self) -> tuple[Any, ...]:
        return self._recipe, self.parameters, self._constants

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._recipe, self.parameters, constants = state
        self._constants = [private_copy(constant) for constant in constants]  # out-of-band buffers may be shared
        self._forget_plans()

    def __repr__(self) -> str:
        options = [f"{name}={value!r}" for name, value in self._recipe.operator._asdict().items()]  # type: ignore[attr-defined]
        weight = [f"weight{self._constants[0].shape}" for _ in self._recipe.arguments[1:]]
        return f"{type(self).__name__}({', '.join(weight + options)})"


def _weights(operator: Convolution | InnerProduct, weight: Any, bias: Any) -> list[Array]:
    arrays = [as_array("weight", weight), *([] if bias is None else [as_array("bias", bias)])]
    operator.check_weight(tensor_of(0, ArrayForm.of(arrays[0])))
    if bias is not None:
        check_bias(tensor_of(0, ArrayForm.of(arrays[1])), len(arrays[0]))
    return arrays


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
