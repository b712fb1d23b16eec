"""`kernel`: an operator of the user's own, in the language of lanewise's generators."""

import functools
import inspect
import re
from annotationlib import Format
from collections.abc import Callable
from typing import Any

from lanewise.api.dispatch import Post, call_function
from lanewise.primitives.own import OwnKernel

__all__ = ["kernel"]

_AXES = r"\((?:\w+(?:,\w+)*)?\)"


def _read(signature: Any) -> tuple[tuple[str, ...], ...]:
    if not isinstance(signature, str):
        raise TypeError(f"signature must be a string, as in @kernel('(n)->(n)'), not {signature!r}")
    text = "".join(signature.split())
    if not re.fullmatch(f"{_AXES}(,{_AXES})*->{_AXES}", text):
        raise ValueError(f"signature is {signature!r}; name each array's last axes, as in '(m,n),(n)->(m)'")
    *arguments, result = (tuple(re.findall(r"\w+", axes)) for axes in re.findall(_AXES, text))
    if unknown := set(result).difference(*arguments):
        raise ValueError(f"signature is {signature!r}, but no argument gives the size of {min(unknown)}")
    return (*arguments, result)


def kernel(signature: str) -> Callable[[Callable[..., None]], Callable[..., Any]]:
    """Makes a function of arrays from `body(k, *arguments, result)`, which is traced and compiled for any target.

    The signature names the last axes of each array, as that of a NumPy gufunc does. The other axes broadcast, and
    the body runs for each place along them, on any thread.
    """
    axes = _read(signature)

    def decorate(body: Callable[..., None]) -> Callable[..., Any]:
        names = tuple(inspect.signature(body, annotation_format=Format.FORWARDREF).parameters)[1:-1]
        if len(names) != len(axes) - 1:
            raise TypeError(f"{body.__name__} must take k, {len(axes) - 1} arguments and the result, for {signature}")
        operator = OwnKernel(body, names, axes)

        @functools.wraps(body)
        def function(*arrays: Any, post: Post | None = None, dtype: Any = None, out: Any = None) -> Any:
            if len(arrays) != len(names):
                raise TypeError(f"{body.__name__} takes ({', '.join(names)}), but was given {len(arrays)} arrays")
            return call_function(operator, arrays, None, post, dtype, out)

        del function.__wrapped__  # whose parameters are not the function's
        return function

    return decorate
