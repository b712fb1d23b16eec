"""Deep-learning primitives for CPUs, generated as machine code from Python."""

import importlib
from typing import TYPE_CHECKING, Any

from lanewise.api import thread_limits
from lanewise.codegen.compiler import llvm_lock

if TYPE_CHECKING:
    from lanewise.api.attending import *  # noqa: F403
    from lanewise.api.blocked import *  # noqa: F403
    from lanewise.api.elementwise import *  # noqa: F403
    from lanewise.api.functions import *  # noqa: F403
    from lanewise.api.layers import *  # noqa: F403
    from lanewise.api.normalization import *  # noqa: F403
    from lanewise.api.own_kernels import *  # noqa: F403
    from lanewise.api.quantization import *  # noqa: F403
    from lanewise.api.recurrent import *  # noqa: F403
    from lanewise.api.resampling import *  # noqa: F403
    from lanewise.api.settings import *  # noqa: F403
    from lanewise.api.taking import *  # noqa: F403
    from lanewise.graph.exporting import *  # noqa: F403
    from lanewise.graph.gradients import *  # noqa: F403
    from lanewise.graph.jit import *  # noqa: F403

__version__ = "0.1.0"

# The public names are the `__all__` of these modules, which are imported in turn until a name is found.
_MODULES = (
    *("api.settings", "api.functions", "api.layers", "api.elementwise", "api.blocked", "api.quantization"),
    *("api.normalization", "api.resampling", "api.taking", "api.attending", "api.recurrent", "api.own_kernels"),
    *("graph.jit", "graph.exporting", "graph.gradients"),
)


def _public(until: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    with llvm_lock:  # a child that is forked during an import could never finish it
        for module in (importlib.import_module(f"{__name__}.{name}") for name in _MODULES if until not in found):
            found |= {name: getattr(module, name) for name in module.__all__}
    globals().update(found)
    return found


def __dir__() -> list[str]:
    return sorted([*_public(), "__version__"])


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "__all__":
            return sorted(_public())
        if name.startswith("_") or name not in (found := _public(name)):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return found[name]


thread_limits.register(__version__)
