"""Splits a training graph into its two passes, saving nothing that our gradients do not need.

They find a pool's indices, a norm's statistics and attention's sums again. So ATen's backward operators give way to
functions that lack those arguments. The bodies run only where a rule refuses.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._functorch.partitioners import default_partition

aten = torch.ops.aten


def max_pool_backward(dy: Any, x: Any, rank: int, *options: Any) -> Any:
    _, indices = getattr(aten, f"max_pool{rank}d_with_indices")(x, *options)
    return getattr(aten, f"max_pool{rank}d_with_indices_backward")(dy, x, *options, indices)


def attention_backward(dy: Any, q: Any, k: Any, v: Any, is_causal: bool, mask: Any, scale: float | None) -> Any:
    options = {"dropout_p": 0.0, "is_causal": is_causal, "attn_mask": mask, "scale": scale}
    saved = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, **options)
    return aten._scaled_dot_product_flash_attention_for_cpu_backward(dy, q, k, v, *saved, **options)


def layer_norm_backward(dy: Any, x: Any, shape: Any, weight: Any, bias: Any, eps: float, wanted: Any) -> Any:
    _, *statistics = aten.native_layer_norm(x, shape, weight, bias, eps)
    return aten.native_layer_norm_backward(dy, x, shape, *statistics, weight, bias, wanted)


def _replacement(node: fx.Node) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    """A node is replaced only if what it would have read does come from the forward operator on the same input."""
    given: Any = node.args
    for rank in (2, 3):
        if node.target is getattr(aten, f"max_pool{rank}d_with_indices_backward").default:
            forward = _source(given[7], getattr(aten, f"max_pool{rank}d_with_indices"), given[1])
            return (max_pool_backward, (*given[:2], rank, *given[2:7])) if forward else None
    if node.target is aten._scaled_dot_product_flash_attention_for_cpu_backward.default:
        forward = _source(given[5], aten._scaled_dot_product_flash_attention_for_cpu, given[1])
        options = given[7], node.kwargs.get("attn_mask"), node.kwargs.get("scale")
        return (attention_backward, (*given[:4], *options)) if forward else None
    if node.target is aten.native_batch_norm_backward.default and not given[7]:  # it reads the running statistics
        return node.target, (*given[:5], None, None, *given[7:])
    if node.target is aten.hardtanh_backward.default and given[2:] == (0, 6):  # ReLU6's result tells as much
        users = [user for user in _original(given[1]).users if user.target is aten.hardtanh.default]
        return next(((node.target, (given[0], user, 0, 6)) for user in users if user.args[1:] == (0, 6)), None)
    if node.target is aten.native_layer_norm_backward.default:
        forward = _source(given[4], aten.native_layer_norm, given[1])
        return (layer_norm_backward, (*given[:3], *given[5:7], forward.args[4], given[7])) if forward else None
    return None


def _original(node: Any) -> Any:
    while node.target in (aten.detach.default, aten.alias.default, aten.clone.default):
        node = node.args[0]
    return node


def _source(part: fx.Node, operator: Any, x: fx.Node) -> fx.Node | None:
    whole = next(iter(_original(part).all_input_nodes), None)
    return whole if whole and whole.target is operator.default and _original(whole.args[0]) is _original(x) else None


def split_joint_graph(joint: fx.GraphModule, inputs: Any, **options: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
    for node in joint.graph.nodes:
        if node.op == "call_function" and (found := _replacement(node)):
            (node.target, node.args), node.kwargs = found, {}
    joint.graph.eliminate_dead_code()
    return default_partition(joint, inputs, **options)
