"""oneDNN's reductions, softmax, norms and elementwise functions."""

import ctypes

from benchmarks.contest import Contestant, UnsupportedError
from benchmarks.onednn.library import create
from benchmarks.onednn.objects import attributes, contestant, engine, inference, layout_of
from lanewise.cli.workloads import Workload

_MEAN, _VARIANCE, _SCALE, _SHIFT = range(49, 53)
_USE_GLOBAL_STATISTICS, _USE_SCALE, _USE_SHIFT, _RMS = 0x1, 0x2, 0x4, 0x20
_SOFTMAX, _LOG_SOFTMAX = 0x30000, 0x30001
_REDUCTIONS = {"max": 0x2FFF2, "min": 0x2FFF3, "sum": 0x2FFF4, "prod": 0x2FFF5, "mean": 0x2FFF6, "norm": 0x2FFF8}
_SECOND_SOURCE, _ACROSS_CHANNELS = 2, 0xAFF
_BINARY = {name: 0x1FFF0 + index for index, name in enumerate(("add", "mul", "maximum", "minimum", "div", "sub"))}
_ACTIVATIONS = {"relu": 0x20, "tanh": 0x21, "sigmoid": 0x29, "exp": 0x2A, "gelu_tanh": 0x2B, "silu": 0x2C, "gelu": 0x31}
_ACTIVATIONS |= {"sqrt": 0x25, "log": 0x2D, "mish": 0x33}


class Normalizing:
    """The methods of the oneDNN peer for these drivers."""

    def reduction(self, workload: Workload) -> list[Contestant]:
        (x,), y, problem = workload.arrays, workload.new_output(), workload.problem
        if problem.operation not in _REDUCTIONS:
            raise UnsupportedError(f"oneDNN has no {problem.operation}")
        arguments = layout_of(x), layout_of(y), ctypes.c_float(problem.p), ctypes.c_float(0), attributes()
        descriptor = create("reduction_primitive_desc_create", engine(), _REDUCTIONS[problem.operation], *arguments)
        return [contestant(descriptor, y, x)]

    def softmax(self, workload: Workload) -> list[Contestant]:
        (x,), y, problem = workload.arrays, workload.new_output(), workload.problem
        arguments = _LOG_SOFTMAX if problem.is_log else _SOFTMAX, layout_of(x), layout_of(y), problem.axis
        return [contestant(inference("softmax", *arguments, attributes()), y, x)]

    def eltwise(self, workload: Workload) -> list[Contestant]:
        (x,), y, name = workload.arrays, workload.new_output(), workload.problem.function
        if name not in _ACTIVATIONS:
            raise UnsupportedError(f"this adapter has no {name}")
        alpha, beta = ctypes.c_float(name == "silu"), ctypes.c_float(0)
        arguments = _ACTIVATIONS[name], layout_of(x), layout_of(y), alpha, beta
        return [contestant(inference("eltwise", *arguments, attributes()), y, x)]

    def binary(self, workload: Workload) -> list[Contestant]:
        (a, b), y, name = workload.arrays, workload.new_output(), workload.problem.function
        if name not in _BINARY:
            raise UnsupportedError(f"this adapter has no {name}")
        arguments = _BINARY[name], layout_of(a), layout_of(b), layout_of(y), attributes()
        return [
            contestant(create("binary_primitive_desc_create", engine(), *arguments), y, a, others={_SECOND_SOURCE: b})
        ]

    def lrn(self, workload: Workload) -> list[Contestant]:
        (x,), y = workload.arrays, workload.new_output()
        window = ctypes.c_int64(workload.problem.size), *map(ctypes.c_float, (1e-4, 0.75, 1))
        return [contestant(inference("lrn", _ACROSS_CHANNELS, layout_of(x), layout_of(y), *window, attributes()), y, x)]

    def lnorm(self, workload: Workload) -> list[Contestant]:
        problem, statistics_layout = workload.problem, None
        if problem.axis != len(problem.shape) - 1:
            raise UnsupportedError("oneDNN normalises only the last axis")
        if problem.is_rms:
            return _norm("layer", workload, (_SCALE,), _USE_SCALE | _RMS, statistics_layout)
        return _norm("layer", workload, (_SCALE, _SHIFT), _USE_SCALE | _USE_SHIFT, statistics_layout)

    def gnorm(self, workload: Workload) -> list[Contestant]:
        groups = ctypes.c_int64(workload.problem.groups)
        return _norm("group", workload, (_SCALE, _SHIFT), _USE_SCALE | _USE_SHIFT, groups)

    def bnorm(self, workload: Workload) -> list[Contestant]:
        if workload.problem.training:
            return _norm("batch", workload, (_SCALE, _SHIFT), _USE_SCALE | _USE_SHIFT)
        flags = _USE_GLOBAL_STATISTICS | _USE_SCALE | _USE_SHIFT
        return _norm("batch", workload, (_MEAN, _VARIANCE, _SCALE, _SHIFT), flags)


def _norm(kind: str, workload: Workload, roles: tuple[int, ...], flags: int, *own: object) -> list[Contestant]:
    (x, *parameters), y = workload.arrays, workload.new_output()
    arguments = layout_of(x), layout_of(y), *own, ctypes.c_float(workload.recipe.options["eps"]), flags, attributes()
    others = dict(zip(roles, parameters, strict=True))
    return [contestant(inference(f"{kind}_normalization", *arguments), y, x, others=others)]
