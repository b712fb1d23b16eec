"""Calls that reach the kernel forms of each family of operators. Every module here is found and checked.

A module has `FORMS`, which maps names to functions without arguments that make public lanewise calls. The calls are
only planned, and give zeros, so a function makes its own layers. A module may also have `MAY_SPILL`: the generators
whose inner loops may spill in its forms, as long chains of vector math do.
"""

import importlib
import pkgutil
from collections.abc import Callable, Collection
from typing import NamedTuple


class KernelForm(NamedTuple):
    run: Callable[[], object]
    may_spill: Collection[Callable]


def all_forms():
    modules = {m.name: importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)}
    return {
        f"{family}: {name}": KernelForm(run, getattr(module, "MAY_SPILL", ()))
        for family, module in modules.items()
        for name, run in module.FORMS.items()
    }
