"""Stand-ins for calls in Dynamo's graph that AOTAutograd would take apart too far, or not at all.

Each takes what the call gave when Dynamo traced it, and then its arguments. It gives NotImplemented where the original
should run after all.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves

from lanewise.torch.recurrence import run_network
from lanewise.torch.recurrent_shapes import CELLS
from lanewise.torch.resizing import resize

_FLOATS = (torch.float64, torch.float32, torch.bfloat16, torch.float16)


def _encoder_layer(expected: Tensor, x: Tensor, width: int, heads: int, *rest: Any) -> Any:
    """The single operator that `nn.TransformerEncoderLayer` is in inference."""
    (in_weight, in_bias, out_weight, out_bias, is_gelu, norm_first, eps), rest = rest[:7], rest[7:]
    first_norm, second_norm, widening, narrowing, (mask, mask_type) = (rest[n : n + 2] for n in range(0, 10, 2))
    if mask is not None:
        mask = ~(mask[:, None, None] if mask_type == 1 else mask).bool()

    def attend(x: Tensor) -> Tensor:
        q, k, v = torch.unflatten(functional.linear(x, in_weight, in_bias), -1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        y = functional.scaled_dot_product_attention(q, k, v, mask)
        return functional.linear(y.transpose(1, 2).flatten(2), out_weight, out_bias)

    def feed_forward(x: Tensor) -> Tensor:
        wide = functional.linear(x, *widening)
        return functional.linear(functional.gelu(wide) if is_gelu else wide.relu(), *narrowing)

    for block, (weight, bias) in (attend, first_norm), (feed_forward, second_norm):
        norm = functools.partial(functional.layer_norm, normalized_shape=(width,), weight=weight, bias=bias, eps=eps)
        x = x + block(norm(x)) if norm_first else norm(x + block(x))
    return x.to(expected.dtype)


def _global_pool(rank: int, expected: Tensor, input: Tensor, output_size: Any) -> Any:
    """PyTorch keeps its result channels last with `as_strided`, which would end a region."""
    is_global = all(type(size) is int and size == 1 for size in expected.shape[-rank:])
    is_channels_last = torch._prims_common.suggest_memory_format(input) != torch.contiguous_format
    if not (is_global and is_channels_last and input.ndim == rank + 2 and input.dtype == expected.dtype):
        return NotImplemented
    return input.movedim(1, -1).mean(tuple(range(1, rank + 1)), keepdim=True).movedim(-1, 1)


def _global_pool_along_length(expected: Tensor, input: Tensor, output_size: Any) -> Any:
    is_global = type(size := expected.shape[-1]) is int and size == 1
    return input.mean(-1, keepdim=True) if is_global and input.dtype == expected.dtype else NotImplemented


_SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    functional.adaptive_avg_pool1d: _global_pool_along_length,
    functional.adaptive_avg_pool2d: functools.partial(_global_pool, 2),
    functional.adaptive_avg_pool3d: functools.partial(_global_pool, 3),
    functional.interpolate: resize,
    torch._transformer_encoder_layer_fwd: _encoder_layer,
    **{getattr(torch, cell): functools.partial(run_network, cell) for cell in CELLS},
}


def _is_plain(tensor: Tensor) -> bool:
    is_array = tensor.device.type == "cpu" and tensor.layout == torch.strided and not tensor.is_nested
    return is_array and not is_traceable_wrapper_subclass(tensor)


def _standing_in(original: Callable[..., Any], expected: Any) -> Callable[..., Any]:
    def stand_in(*arguments: Any, **named: Any) -> Any:
        first, *others = [each for each in tree_leaves((arguments, named)) if isinstance(each, Tensor)]
        is_transformed = torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
        found = NotImplemented
        if first.dtype in _FLOATS and all(map(_is_plain, (first, *others))) and not is_transformed:
            found = _SUBSTITUTES[original](expected, *arguments, **named)
        return original(*arguments, **named) if found is NotImplemented else found

    return stand_in


def substitute(whole: fx.GraphModule) -> None:
    for module in [each for each in whole.modules() if isinstance(each, fx.GraphModule)]:
        nodes = [node for node in module.graph.nodes if node.op == "call_function" and node.target in _SUBSTITUTES]
        for node in nodes:
            if "example_value" in node.meta:
                node.target = _standing_in(node.target, node.meta["example_value"])
        if nodes:
            module.recompile()
