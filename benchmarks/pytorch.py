"""PyTorch in eager mode as a peer."""

import functools
import warnings
from collections.abc import Callable

import ml_dtypes
import numpy as np
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.contest import Contestant, Peer, UnsupportedError
from lanewise.cli.workloads import Workload
from lanewise.core.layout import is_channels_last
from lanewise.core.window import Axis

_REDUCTIONS = {
    "sum": torch.sum,
    "mean": torch.mean,
    "min": torch.amin,
    "max": torch.amax,
    "var": functools.partial(torch.var, correction=0),
}
_NETWORKS = {"lstm": torch.lstm, "lbr_gru": torch.gru, "tanh": torch.rnn_tanh, "relu": torch.rnn_relu}
_LINEAR_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class PyTorch(Peer):
    """Nothing is fused in eager mode. Make and run its contestants inside `scope()`."""

    name = f"PyTorch {torch.__version__}"
    scope = torch.inference_mode

    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)

    def contestants(self, workload: Workload) -> list[Contestant]:
        if workload.scales:
            raise UnsupportedError("this adapter has no quantised products")
        found = super().contestants(workload)
        try:
            found[0].call()
        except (NotImplementedError, RuntimeError) as refusal:
            raise UnsupportedError(f"PyTorch refuses: {refusal}") from None
        return found

    def conv(self, workload: Workload) -> list[Contestant]:
        axes, groups = workload.problem.axes, workload.problem.groups
        if not all(0 <= axis.before - axis.after < axis.stride for axis in axes):
            raise UnsupportedError("PyTorch has no asymmetric padding")
        _, *window = _window(axes)
        return _convolutions(getattr(functional, f"conv{len(axes)}d"), workload, *window, groups)

    def deconv(self, workload: Workload) -> list[Contestant]:
        axes, groups = workload.problem.axes, workload.problem.groups
        if not all(axis.before >= 0 and 0 <= axis.before - axis.after < axis.stride for axis in axes):
            raise UnsupportedError("PyTorch has no asymmetric padding")
        (_, stride, padding, dilation), extra = _window(axes), tuple(axis.before - axis.after for axis in axes)
        function = getattr(functional, f"conv_transpose{len(axes)}d")
        return _convolutions(function, workload, stride, padding, extra, groups, dilation)

    def ip(self, workload: Workload) -> list[Contestant]:
        return _functional(functional.linear, workload)

    def matmul(self, workload: Workload) -> list[Contestant]:
        return _functional(torch.matmul, workload)

    def pool(self, workload: Workload) -> list[Contestant]:
        axes, kind = workload.problem.axes, workload.problem.kind
        *window, dilation = _window(axes)
        ceil_mode = any(axis.after > axis.before for axis in axes)
        if kind == "adaptive":
            options = [tuple(axis.out for axis in axes)]
        elif kind == "max":
            options = [*window, dilation, ceil_mode]
        else:
            options = [*window, ceil_mode, kind == "avg_p"]
        pool = getattr(functional, f"{workload.recipe.function.__name__}{len(axes)}d")
        return [_contestant("functional", pool, *_tensors(workload), *options)]

    def resampling(self, workload: Workload) -> list[Contestant]:
        options = workload.recipe.options
        mode = _LINEAR_MODES[len(workload.problem.sizes)] if options["mode"] == "linear" else options["mode"]
        return _functional(functional.interpolate, workload, **options | {"mode": mode})

    def reduction(self, workload: Workload) -> list[Contestant]:
        problem = workload.problem
        function = _REDUCTIONS.get(problem.operation)
        if problem.operation == "norm":
            function = functools.partial(torch.linalg.vector_norm, ord=problem.p)
        if function is None or not problem.axes:
            raise UnsupportedError(f"PyTorch has no {problem.operation} over these axes")
        return _functional(function, workload, dim=problem.axes, keepdim=True)

    def softmax(self, workload: Workload) -> list[Contestant]:
        problem = workload.problem
        return _functional(torch.log_softmax if problem.is_log else torch.softmax, workload, dim=problem.axis)

    def eltwise(self, workload: Workload) -> list[Contestant]:
        name = workload.recipe.function.__name__
        return _functional(getattr(torch, name, None) or getattr(functional, name), workload, **workload.recipe.options)

    binary = eltwise

    def reorder(self, workload: Workload) -> list[Contestant]:
        formats = {"abcd": torch.contiguous_format, "acdb": torch.channels_last}
        if not {workload.problem.source, workload.problem.destination} <= set(formats):
            raise UnsupportedError("PyTorch has no such layout")
        return _functional(torch.clone, workload, memory_format=formats[workload.problem.destination])

    def concat(self, workload: Workload) -> list[Contestant]:
        return _functional(lambda *parts: torch.cat(parts, workload.problem.axis), workload)

    def shuffle(self, workload: Workload) -> list[Contestant]:
        return _functional(torch.channel_shuffle, workload, groups=workload.problem.groups)

    def lrn(self, workload: Workload) -> list[Contestant]:
        return _functional(functional.local_response_norm, workload, size=workload.problem.size)

    def rnn(self, workload: Workload) -> list[Contestant]:
        problem, (x, *others) = workload.problem, _tensors(workload)
        network = problem.network
        is_plain = network.directions == (False,) and len(network.roles) == 4 and not problem.is_quantized
        if network.cell not in _NETWORKS or problem.has_attention or not is_plain:
            raise UnsupportedError("this adapter has only PyTorch's plain cells, in one direction")
        count, function = len(network.states), _NETWORKS[network.cell]

        def outputs(x: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
            state = others[:count] if count > 1 else others[0]
            return function(x, state, others[count:], True, network.layers, 0.0, False, False, False)[0]

        return [_contestant("functional", outputs, x, *others).without_state(problem)]

    def lnorm(self, workload: Workload) -> list[Contestant]:
        (x, *affine), problem = _tensors(workload), workload.problem
        function = functional.rms_norm if problem.is_rms else functional.layer_norm
        return [_contestant("functional", function, x, affine[0].shape, *affine, workload.recipe.options["eps"])]

    def gnorm(self, workload: Workload) -> list[Contestant]:
        (x, *affine), eps = _tensors(workload), workload.recipe.options["eps"]
        return [_contestant("functional", functional.group_norm, x, workload.problem.groups, *affine, eps)]

    def bnorm(self, workload: Workload) -> list[Contestant]:
        (x, *parameters), eps = _tensors(workload), workload.recipe.options["eps"]
        absent = [None, None] if (training := workload.problem.training) else []
        return [_contestant("functional", functional.batch_norm, x, *absent, *parameters, training, 0.0, eps)]

    def attention(self, workload: Workload) -> list[Contestant]:
        """PyTorch prefers its fused kernel. A first call that allows no other shows that it can use it."""
        problem, (q, k, v, *masks) = workload.problem, _tensors(workload)
        if (problem.is_causal and masks) or problem.size != problem.value_size:
            raise UnsupportedError("PyTorch's fused kernel takes one mask, and values of the keys' size")
        options = {"is_causal": problem.is_causal, "enable_gqa": problem.heads != problem.key_heads}
        function = functools.partial(functional.scaled_dot_product_attention, **options)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            function(q, k, v, *masks)
        return [_contestant("fused", function, q, k, v, *masks)]

    def conversion(self, x: np.ndarray, y: np.ndarray) -> Contestant:
        if y.dtype != np.int8:
            return Contestant.filling("PyTorch copy_", functools.partial(sharing(y).copy_, sharing(x)), y)
        # A plain copy would cut toward zero and wrap round. One into a quantised tensor rounds and saturates.
        with warnings.catch_warnings(action="ignore"):
            out = torch.quantize_per_tensor(torch.zeros(y.shape), 1.0, 0, torch.qint8)
        call = functools.partial(out.copy_, sharing(x))
        return Contestant("PyTorch quantised copy_", call, lambda: call().int_repr().numpy())

    def module(self, workload: Workload) -> Contestant:
        """A linear, 2-D convolution or 2-D max pooling problem as a `torch.nn.Module`."""
        (x, *constants), problem = _tensors(workload), workload.problem
        if problem.driver == "ip":
            module = torch.nn.Linear(problem.in_features, problem.out_features)
        elif problem.driver == "conv":
            channels = problem.in_channels, problem.out_channels
            module = torch.nn.Conv2d(*channels, *_window(problem.axes), problem.groups)
        else:
            module = torch.nn.MaxPool2d(*_window(problem.axes))
        module.load_state_dict(dict(zip(("weight", "bias"), constants, strict=False)))
        return _contestant("module", module, x)


def _functional(function: Callable[..., torch.Tensor], workload: Workload, **options: object) -> list[Contestant]:
    return [
        _contestant("functional", functools.partial(function, **options) if options else function, *_tensors(workload))
    ]


def _convolutions(function: Callable[..., torch.Tensor], workload: Workload, *options: object) -> list[Contestant]:
    x, weight, bias = _tensors(workload)
    contestants = [_contestant("functional", function, x, weight, bias, *options)]
    if x.ndim in _CHANNELS_LAST and is_channels_last(x.shape, x.stride()):
        weight = weight.to(memory_format=_CHANNELS_LAST[x.ndim])  # as a converted model holds them
        contestants.append(_contestant("channels-last weights", function, x, weight, bias, *options))
    return contestants


def sharing(array: np.ndarray) -> torch.Tensor:
    """PyTorch has the types of ml_dtypes under the same names, but takes no array of them."""
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def as_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def _tensors(workload: Workload) -> list[torch.Tensor]:
    """Copies with the same strides, in PyTorch's own aligned memory. It wants a bias in the type of the weights."""
    x, *others = (sharing(array).clone() for array in workload.arrays)
    return [x, *(each.to(x.dtype) for each in others)]


def _window(axes: tuple[Axis, ...]) -> list[tuple[int, ...]]:
    """Kernel, stride, padding and dilation: PyTorch's order."""
    return list(zip(*((axis.kernel, axis.stride, axis.before, axis.dilation) for axis in axes), strict=True))


def _contestant(name: str, function: Callable[..., torch.Tensor], *arguments: object) -> Contestant:
    call = functools.partial(function, *arguments)
    return Contestant(name, call, lambda: as_array(call()))
