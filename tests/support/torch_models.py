"""Compiles PyTorch code with our back end, and compares it with eager mode."""

import contextlib
import copy

import torch
from torch.utils._pytree import tree_leaves

from lanewise.torch import backend

_BOUNDS = {torch.float64: 1e-11, torch.float32: 3e-5, torch.bfloat16: 3e-2, torch.float16: 4e-3}


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend=backend, **{"fullgraph": True, "dynamic": False, **options})


def assert_alike(found, expected, bound=None, strides=True):
    for place, (ours, theirs) in enumerate(zip(tree_leaves(found), tree_leaves(expected), strict=True)):
        if theirs is None:
            assert ours is None
            continue
        allowed = bound or _BOUNDS.get(theirs.dtype, 0)
        largest = theirs.detach().double().nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
        torch.testing.assert_close(
            ours, theirs, rtol=0, atol=allowed * max(largest, 0.1), equal_nan=True, msg=f"result {place}: {{}}".format
        )
        assert not strides or _layout(ours) == _layout(theirs), f"the strides of result {place}"


def _layout(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def check(function, *arguments, bound=None):
    with torch.no_grad():
        assert_alike(compiled(function)(*arguments), function(*arguments), bound)


def check_training(model, *arguments, bound=None, scope=contextlib.nullcontext, **options):
    """Results, gradients and buffers. It gives the compiled copy of the model."""
    outcomes = []
    for run in (copy.deepcopy(model), compiled(copy.deepcopy(model), **options)):
        inputs = [each.clone().requires_grad_(each.is_floating_point()) for each in arguments]
        torch.manual_seed(1)
        with scope():
            results = [each for each in tree_leaves(run(*inputs)) if each.requires_grad]
        torch.autograd.backward(results, [torch.randn(each.shape, dtype=each.dtype) for each in results])
        outcomes.append([results, [each.grad for each in (*inputs, *run.parameters())], list(run.buffers())])
    assert_alike(outcomes[1], outcomes[0], bound, strides=False)
    return run


def operators_run_by_pytorch(call):
    """Those that do any arithmetic."""
    with torch.profiler.profile() as profile:
        call()
    names = {event.name.removeprefix("aten::") for event in profile.events() if event.name.startswith("aten::")}
    plain = "empty empty_strided view _unsafe_view as_strided t transpose permute detach alias unsqueeze squeeze slice"
    return names - {*plain.split(), "expand", "select", "reshape"}
