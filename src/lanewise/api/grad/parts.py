"""Takes apart the flat result of an operator that gives several gradients."""

from collections.abc import Mapping

from lanewise.api.arrays import Array
from lanewise.api.functions import reorder
from lanewise.primitives.flat_results import flat_slices


def gradients_in(flat: Array, arguments: Mapping[str, Array]) -> dict[str, Array]:
    """Each has the shape and the type of its argument."""
    gradients = {}
    for name, (part, shape) in flat_slices({name: array.shape for name, array in arguments.items()}).items():
        gradient, dtype = flat[part].reshape(shape), arguments[name].dtype
        gradients[name] = gradient if gradient.dtype == dtype else reorder(gradient, dtype)
    return gradients
