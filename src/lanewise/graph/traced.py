"""The array that a function sees while it is traced."""

import math
import numbers
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from lanewise.api import elementwise as functions
from lanewise.api.arrays import Array, Symbolic, as_array, asked_dtype, dtype_of, numpy_dtype
from lanewise.api.functions import matmul, reorder
from lanewise.api.normalization import reduce
from lanewise.api.preparation import Recipe
from lanewise.core.dtypes import ARITHMETIC, FLOAT32, FLOAT64, UINT8
from lanewise.core.expression import Expression
from lanewise.core.layout import Order, order_of
from lanewise.graph import constants, indexing, numpy_functions, views
from lanewise.graph.compiled import value_of
from lanewise.graph.nodes import BOOL, TRUTHS, Node, common_shape, elementwise, input_node, number
from lanewise.graph.recording import checked, recorded, wide_integer_as_float
from lanewise.runtime.memory import ArrayForm

Method = Callable[..., Any]

_layer_constants: weakref.WeakKeyDictionary[object, dict[int, Node]] = weakref.WeakKeyDictionary()


def _operator(function: Method, kind: str = "", swapped: bool = False) -> Method:
    """Models are full of sums and products of floats, so with a `kind` those take a short way."""

    def method(self: Traced, other: Any) -> Any:
        if isinstance(other, Expression):
            return NotImplemented
        dtype = self.node.dtype
        if kind and dtype in ARITHMETIC and (partner := _alike(self, other)) is not None:
            first, second = (partner, self) if swapped else (self, partner)
            inputs = first.node, second.node
            try:
                shape = common_shape(inputs)
            except ValueError:
                return function(first, second)  # which says what is wrong
            main = first if first.node.size >= second.node.size else second
            if main.node.shape == shape:
                node = elementwise(kind, inputs, dtype, FLOAT64 if dtype == FLOAT64 else FLOAT32, shape)
                return Traced(node, main.order)
        return function(other, self) if swapped else function(self, other)

    return method


def _alike(traced: Traced, other: Any) -> Traced | None:
    """The other side of an operator, if it leaves the type as it is."""
    if type(other) is Traced:
        return other if other.node.dtype == traced.node.dtype else None
    is_scalar = type(other) is np.ndarray and not other.shape and other.dtype == traced.dtype
    return Traced(number(other)) if is_scalar or type(other) in (float, int) else None


def _logical(formula: Callable[[Any, Any], Any]) -> Method:
    def method(self: Traced, other: Any = True) -> Any:
        if isinstance(other, Expression):
            return NotImplemented
        other = np.asarray(other) if isinstance(other, bool) else as_array("the other operand", other)
        if self.dtype != np.bool_ or other.dtype != np.bool_:
            raise TypeError(f"&, |, ^ and ~ take traced arrays of bool, not of {self.dtype} and {other.dtype}")
        whole: Any = self.view(np.uint8).broadcast_to(np.broadcast_shapes(self.shape, other.shape))
        return reorder(whole, post=lambda truths: formula(truths, other)).view(np.bool_)

    return method


def _reduction(operation: str) -> Method:
    return lambda self, axis=None, *, keepdims=False: reduce(self, operation, axis, keepdims=keepdims)


def _integers(given: tuple[Any, ...]) -> Any:
    return given[0] if len(given) == 1 and not isinstance(given[0], numbers.Integral) else given


class Traced(Symbolic):
    """It has a shape and a type, but no values. `order` is the layout that the same calls would give outside jit."""

    __slots__ = ("node", "order")

    def __init__(self, node: Node, order: Order | None = None) -> None:
        self.node, self.order = node, order

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self.node.dtype)

    @property
    def ndim(self) -> int:
        return len(self.node.shape)

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def form(self) -> ArrayForm:
        return views.dense_form(self.node.dtype, self.node.shape, self.order)

    @property
    def strides(self) -> tuple[int, ...]:
        return self.form.strides

    @property
    def is_constant(self) -> bool:
        return self.node.is_constant

    def value(self) -> Array:
        """Computes a constant."""
        if not self.is_constant:
            self.__array__()
        return value_of(self.node)

    def record(
        self, recipe: Recipe, arrays: Sequence[Any], layer: object = None, constants: Sequence[Any] = ()
    ) -> Traced:
        every = [*arrays, *constants]
        job = checked(recipe, tuple([each.form if type(each) is Traced else ArrayForm.of(each) for each in every]))
        # The array of numbers is read here, and no node needs it.
        nodes = [self.node if place == recipe.numbers else node_of(each) for place, each in enumerate(arrays)]
        nodes += _constants_of(layer, constants) if constants else ()
        scalars = () if recipe.numbers is None else every[recipe.numbers].tolist()
        return Traced(recorded(recipe, job, nodes, scalars), job.outcome.order)

    __add__, __radd__ = _operator(functions.add, "add"), _operator(functions.add, "add", True)
    __sub__, __rsub__ = _operator(functions.sub, "subtract"), _operator(functions.sub, "subtract", True)
    __mul__, __rmul__ = _operator(functions.mul, "multiply"), _operator(functions.mul, "multiply", True)
    __truediv__, __rtruediv__ = _operator(functions.div, "divide"), _operator(functions.div, "divide", True)
    __pow__, __rpow__ = _operator(functions.pow), _operator(functions.pow, swapped=True)
    __matmul__, __rmatmul__ = _operator(matmul), _operator(matmul, swapped=True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, (functions.lt, functions.le, functions.gt, functions.ge))
    __eq__, __ne__ = _operator(functions.eq), _operator(functions.ne)
    __and__ = __rand__ = _logical(lambda a, b: a & b)
    __or__ = __ror__ = _logical(lambda a, b: a | b)
    __xor__ = __rxor__ = _logical(lambda a, b: a ^ b)
    __invert__ = _logical(lambda a, _: ~a)
    __neg__, __abs__, clip, round = functions.neg, functions.abs, functions.clip, functions.round
    sum, mean, prod, min, max, var = map(_reduction, ("sum", "mean", "prod", "min", "max", "var"))

    def __pos__(self) -> Traced:
        return self

    def astype(self, dtype: Any) -> Any:
        """Converts as `reorder` does: to an integer, it rounds to nearest and saturates."""
        wanted, source = numpy_dtype(asked_dtype(dtype) or FLOAT64), self
        if wanted == self.dtype:
            return self
        if self.dtype == np.bool_:
            source = self.view(np.uint8)
        elif self.node.dtype.kind == "opaque" and self.dtype.kind in "iu":
            source = Traced(wide_integer_as_float(self.node, self.dtype.kind == "i"), self.order)
        return source != 0 if wanted == np.bool_ else reorder(source, wanted)

    def view(self, dtype: Any) -> Traced:
        node, wanted = self.node, dtype_of(np.dtype(dtype))
        if wanted.itemsize != node.dtype.itemsize:
            raise TypeError(f"dtype is {wanted.name}; a view of a traced array must keep the size of {self.dtype}")
        is_truth = (node.dtype, wanted) == (UINT8, BOOL) and node.kind in TRUTHS
        return Traced(node.stored_as(BOOL) if is_truth else views.bitcast(node, wanted), self.order)

    def copy(self) -> Traced:
        """As a result, it is row-major."""
        return Traced(self.node)

    def reshape(self, *shape: Any) -> Traced:
        return Traced(views.reshape(self.node, indexing.completed_shape(self.shape, _integers(shape))))

    def flatten(self) -> Traced:
        return self.reshape(self.size)

    ravel = flatten

    def squeeze(self, axis: Any = None) -> Traced:
        ones = [each for each, size in enumerate(self.shape) if size == 1]
        dropped = ones if axis is None else normalize_axis_tuple(axis, self.ndim)
        if not set(dropped) <= set(ones):
            raise ValueError(f"axis is {axis}, but the shape is {self.shape}; only axes of size 1 can be squeezed")
        return self.reshape([size for each, size in enumerate(self.shape) if each not in dropped])

    def transpose(self, *axes: Any) -> Traced:
        given = _integers(axes) if axes else None
        order = normalize_axis_tuple(range(self.ndim)[::-1] if given is None else given, self.ndim, "axes")
        if len(order) != self.ndim:
            raise ValueError(f"axes is {given}; it must name each of the {self.ndim} axes of {self.shape}")
        return Traced(views.transpose(self.node, order), tuple(map(order.index, self.order or range(self.ndim))))

    def swapaxes(self, axis1: int, axis2: int) -> Traced:
        axes = list(range(self.ndim))
        first, second = normalize_axis_index(axis1, self.ndim), normalize_axis_index(axis2, self.ndim)
        axes[first], axes[second] = second, first
        return self.transpose(axes)

    T = property(transpose)
    mT = property(lambda self: self.swapaxes(-1, -2))

    def broadcast_to(self, shape: Any) -> Traced:
        wanted = indexing.as_shape(shape)
        pairs = zip(reversed(self.shape), reversed(wanted), strict=False)
        if len(wanted) < self.ndim or min(wanted, default=0) < 0 or any(own not in (1, size) for own, size in pairs):
            raise ValueError(f"an array of shape {self.shape} does not broadcast to {wanted}")
        return Traced(views.broadcast(self.node, wanted), self.order if len(wanted) == self.ndim else None)

    def __getitem__(self, index: Any) -> Any:
        if taken := indexing.array_index(index, self.ndim):
            basic, indices, axis = taken
            return numpy_functions.take(self[basic], indices, axis)
        ranges, shape = indexing.basic_index(index, self.shape)
        part = Traced(views.sliced(self.node, ranges), self.order)
        return part if shape == part.shape else part.reshape(shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array without axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[index] for index in range(len(self)))

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f"{self!r} has no values while jit traces the function, so Python and NumPy cannot read it; "
            "use lanewise's functions, such as where in place of `if`, and take to index with it"
        )

    __bool__ = __float__ = __int__ = __index__ = item = tolist = all = any = __array__

    def __setitem__(self, *_: Any) -> NoReturn:
        raise TypeError("a traced array cannot be changed in place; build a new one, with lanewise.where or concat")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return numpy_functions.call(name, inputs, options)

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        return numpy_functions.call(function.__name__, inputs, options)

    def __repr__(self) -> str:
        return f"<Traced {self.dtype} {self.shape}>"


def node_of(array: Array | Traced) -> Node:
    return array.node if isinstance(array, Traced) else constants.copied(array)


def _constants_of(layer: object, arrays: Sequence[Any]) -> list[Node]:
    """A layer has copied them already."""
    known = _layer_constants.setdefault(layer, {})
    for array in arrays:
        if type(array) is not Traced and id(array) not in known:
            known[id(array)] = constants.unchanging(array)
    return [each.node if type(each) is Traced else known[id(each)] for each in arrays]


def placeholder(example: Array | ArrayForm) -> Traced:
    """An input with the type, shape and strides of an array."""
    form = example if isinstance(example, ArrayForm) else ArrayForm.of(as_array("example", example))
    return Traced(input_node(form), order_of(form.shape, form.strides))


def constant(array: Any) -> Traced:
    """The array is not copied, and must never change. Every trace that uses this value shares its packings."""
    return Traced(constants.unchanging(as_array("array", array)))


def lazy_constant(shape: Sequence[int], dtype: Any, load: Callable[[], Array]) -> Traced:
    """A constant that is loaded when needed, and kept only if kernels read it as it is."""
    form = views.dense_form(dtype_of(np.dtype(dtype)), indexing.as_shape(shape))

    def checked_load() -> Array:
        array = as_array("the loaded constant", load())
        if array.dtype != form.dtype or array.size != math.prod(form.shape):
            raise ValueError(f"load gave {array.dtype} {array.shape}; it must give {form.dtype} {form.shape}")
        return np.ascontiguousarray(array).reshape(form.shape)

    return Traced(constants.loaded_on_demand(form, checked_load))
