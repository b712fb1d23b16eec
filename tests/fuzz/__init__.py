"""The fuzzers. `python tests/fuzz --help` runs them for as long as you like, and test_fuzz.py runs a seeded slice.

Each module in `trials/` has `TRIALS`, which maps names to functions of a `Dice`. A trial makes one random case from
the dice alone, so that its seed replays it. It fails by raising, crashing or hanging.
"""

import importlib
import pkgutil

from fuzz import trials

GROUPS = [module.name for module in pkgutil.iter_modules(trials.__path__)]


def trials_of(groups):
    modules = {group: importlib.import_module(f"{trials.__name__}.{group}") for group in groups}
    return {f"{group}.{name}": trial for group, module in modules.items() for name, trial in module.TRIALS.items()}
