"""Says what a call does, for `explain` and the verbose log."""

from lanewise.api.arrays import dtype_of
from lanewise.api.preparation import Prepared
from lanewise.api.settings import Settings
from lanewise.core.dtypes import FLOAT32, DType
from lanewise.core.problems import (
    TYPE_NAMES,
    ReorderProblem,
    Types,
    flags_of,
    has_layout,
    has_weights,
)
from lanewise.runtime.plan import Step


def _named(dtype: DType) -> DType:
    """A type that can only be copied replays as any other of its size."""
    return dtype if dtype in TYPE_NAMES else next((each for each in TYPE_NAMES if each.bits == dtype.bits), FLOAT32)


def _types(prepared: Prepared) -> Types:
    x, weights = prepared.arguments[0], prepared.arguments[has_weights(prepared.outcome.problem)]
    result = _named(dtype_of(prepared.result.dtype))
    if weights is not x and weights.scaling:
        return Types(x.dtype, weights.dtype, result, weights.scaling.group_size)
    source, other = (FLOAT32 if tensor.scaling else _named(tensor.dtype) for tensor in (x, weights))
    return Types(source, other, result)


def _bench_arguments(prepared: Prepared, settings: Settings) -> str:
    problem = prepared.outcome.problem
    if isinstance(problem, ReorderProblem) and not problem.shape:
        problem = ReorderProblem((1,), "a", "a")
    flags = flags_of(problem, _types(prepared))
    if has_layout(problem):
        flags = {"layout": "nhwc" if prepared.outcome.order[2:][-1:] == (1,) else "nchw", **flags}
    if settings.precision != "default":
        flags["precision"] = settings.precision
    return " ".join([problem.driver, str(problem), *(f"--{flag} {value}" for flag, value in flags.items())])


def verbose_line(prepared: Prepared, settings: Settings, seconds: float) -> str:
    details = f"{settings.target.name}, threads: {prepared.plan.threads}, {seconds * 1e3:.4f} ms"
    return f"lanewise bench {_bench_arguments(prepared, settings)}  # {details}"


def _threads(step: Step, available: int) -> str:
    reason = "all that it may use" if step.threads == available else f"the work is too small for {available}"
    return f"threads: {step.threads} ({reason}), tasks: {step.tasks}"


def explanation(prepared: Prepared, settings: Settings) -> str:
    target, plan = settings.target, prepared.plan
    lines = [
        f"problem: {_bench_arguments(prepared, settings)}",
        f"target: {target.name}, {target.registers} vectors of {target.lanes} lanes",
    ]
    for step in plan.steps:
        algorithm, *details = step.description.split("; ")
        lines += [
            f"algorithm: {algorithm}",
            *(f"  {line}" for line in (*details, _threads(step, settings.threads))),
        ]
    lines.append(f"scratch: {plan.scratch_bytes} bytes a thread")
    if plan.workspace_bytes:
        lines.append(f"workspace: {plan.workspace_bytes} bytes a call, for what one step hands to the next")
    return "\n".join(lines)
