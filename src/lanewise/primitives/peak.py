"""The plan that measures the CPU's multiply-add peak."""

from lanewise.codegen.kernel import View
from lanewise.core.dtypes import FLOAT32, WORD, DType
from lanewise.kernels.peak import Peak, multiply_add_chains
from lanewise.primitives.planner import Planner
from lanewise.runtime.plan import FIRST_INPUT_SLOT, RESULT_SLOT
from lanewise.targets import Target, WordProduct, word_products

_STEPS = 10_000
_TASKS_PER_THREAD = 64


def dot_product_for(target: Target, dtype: DType) -> WordProduct | None:
    """The fastest instruction that multiplies several factors of this type in each lane."""
    products = (product for product in word_products(target) if product.intrinsic)
    return next((p for p in products if p.a == dtype or "float" not in (p.a.kind, dtype.kind)), None)


def plan_peak(planner: Planner, dtype: DType = FLOAT32) -> tuple[int, int]:
    """Gives the size that the input and the result need, and the number of multiply-adds."""
    chains, tasks = planner.target.registers - 2, _TASKS_PER_THREAD * planner.threads
    words = dot_product_for(planner.target, dtype)
    sums = WORD if words and dtype.kind != "float" else planner.real
    spec = Peak(chains, _STEPS, words, View(FIRST_INPUT_SLOT, 0, (), sums), View(RESULT_SLOT, 0, (), sums))
    planner.add(multiply_add_chains, spec, tasks=tasks, cycles=tasks * chains * _STEPS / 2, description="peak")
    size = tasks * chains * planner.target.lanes
    return size, size * _STEPS * (words.group if words else 1)
