"""The torch.compile back end: weights that change, aliasing, dynamic shapes, threads and the log."""

import concurrent.futures
import copy
import gc
import os
import weakref

import numpy as np
import pytest
import torch
from support.torch_models import assert_alike, check, compiled, operators_run_by_pytorch
from torch import nn
from torch.nn import functional

import lanewise as lw
from lanewise.api import settings
from lanewise.torch import watching


@pytest.fixture(autouse=True)
def seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def log(monkeypatch, capsys):
    """Gives the lines since the last look."""
    monkeypatch.setenv("LANEWISE_VERBOSE", "1")
    settings._forget_settings()
    yield lambda: capsys.readouterr().err
    monkeypatch.undo()
    settings._forget_settings()


def small_network():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 4 * 4, 5)
    return nn.Sequential(*layers).eval(), torch.randn(2, 3, 6, 6)


def test_the_entry_point_runs_a_network_wholly_on_our_kernels():
    model, x = small_network()
    fast = torch.compile(model, backend="lanewise")
    assert_alike(fast(x), model(x))
    assert not operators_run_by_pytorch(lambda: fast(x))


def step(model, **options):
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.Adam(model.parameters(), 0.1, **options).step()


EDITS = {
    "in place": lambda model: model[0].weight.mul_(2),
    "data": lambda model: model[0].weight.data[3, 1, 2, 0].add_(1),
    "new data": lambda model: setattr(model[0].weight, "data", torch.randn(8, 3, 3, 3)),
    "new parameter": lambda model: setattr(model[0], "weight", nn.Parameter(torch.randn(8, 3, 3, 3))),
    "buffer": lambda model: model[1].running_var.data.add_(1),
    "NumPy": lambda model: model[4].weight.detach().numpy().fill(0.25),
    "DLPack": lambda model: np.from_dlpack(model[4].weight.data).fill(0.5),
    "storage": lambda model: model[4].weight.untyped_storage().fill_(0),
    "optimiser": step,
    "fused optimiser": lambda model: step(model, fused=True),
    "state": lambda model: model.load_state_dict(small_network()[0].state_dict()),
    "assigned state": lambda model: model.load_state_dict(small_network()[0].state_dict(), assign=True),
    "shared memory": lambda model: model.share_memory()[0].weight.data.neg_(),
}


def test_every_kind_of_edit_is_seen(log):
    model, x = small_network()
    fast = compiled(model)
    for name, edit in EDITS.items():
        for _ in range(10):
            before = fast(x)
        assert "with 8 of 8 weights as constants" in log(), f"before {name}"
        edit(model)
        assert_alike(after := fast(x), model(x))
        assert not torch.equal(before, after), name


def exported_base(model):
    model[1].running_var = (whole := torch.ones(10))[2:]
    return np.from_dlpack(whole)


def numpy_memory(model):
    model[0].weight.data = torch.from_numpy(array := np.ones((8, 3, 3, 3), np.float32))
    return array


@pytest.mark.parametrize(
    "view_of",
    [
        lambda model: model[0].weight.detach().numpy(),
        lambda model: np.from_dlpack(model[0].weight.data),
        lambda model: np.from_dlpack(model[1].running_var),
        lambda model: model.state_dict()["0.weight"],
        lambda model: np.from_dlpack(model.state_dict()["0.weight"][2:]),
        exported_base,
        numpy_memory,
    ],
)
def test_a_view_that_is_older_than_the_compilation_is_seen(view_of):
    model, x = small_network()
    view, fast = view_of(model), compiled(model)
    for _ in range(3):
        assert_alike(fast(x), model(x))
        view += 0.5


def test_a_state_dictionary_leaves_the_weights_constant_until_it_is_exported(log):
    model, x = small_network()
    state, fast = model.state_dict(), compiled(model)
    fast(x)
    assert "with 8 of 8 weights as constants" in log()
    views = state["0.weight"].numpy(), np.from_dlpack(state["4.weight"])
    for view in views * 2:
        fast(x)
        view += 0.5
        assert_alike(fast(x), model(x))


def test_an_edit_is_seen_by_every_graph_and_shape():
    model, x = small_network()
    first, second = compiled(model), torch.compile(lambda x: model(x) + 1, backend="lanewise")
    for _ in range(2):
        assert_alike([first(x), first(x[:1]), second(x)], [model(x), model(x[:1]), model(x) + 1])
        model[0].weight.data.mul_(2)


def test_reading_through_a_writable_pointer_packs_nothing_again(log):
    model, x = small_network()
    fast = compiled(model)
    fast(x), log()
    model[0].weight.detach().numpy().sum()
    assert not watching.is_marked(model[0].weight)
    fast(x)
    assert "traced" not in log()


def test_weights_that_keep_changing_are_inputs_until_they_settle(log):
    model, x = small_network()
    fast = compiled(model)
    for _ in range(20):
        model[0].weight.data.mul_(1.1)
        assert_alike(fast(x), model(x))
    assert log().count("traced") == 4
    for _ in range(40):
        assert_alike(fast(x), model(x))
    assert "with 8 of 8 weights as constants" in log()


def test_a_mapped_checkpoint_becomes_constants(tmp_path, log):
    model, x = small_network()
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    model[1].running_var = model[1].running_var[...]  # as transformers loads a buffer
    fast = compiled(model)
    for _ in range(2):
        assert_alike(fast(x), model(x))
        assert "with 8 of 8 weights as constants" in log()
        model[0].weight.data.mul_(2)


def test_modules_that_share_a_graph_keep_their_own_weights_and_are_freed():
    forward, x = compiled(lambda model, x: model(x)), small_network()[1]
    models = [small_network()[0] for _ in range(3)]
    for model in models * 2:
        assert_alike(forward(model, x), model(x))
    storage = weakref.ref(model[0].weight.untyped_storage())
    del model, models
    gc.collect()
    assert storage() is None


def test_outputs_share_memory_and_inputs_change_as_in_eager_mode():
    def function(x, y):
        x[1:].mul_(2)
        z = (x + y).relu()
        return z, z.t()[1:], x[0], y.expand(2, 3, 4), z.clone(), y.clone(), torch.ones(2), torch.ones(2)

    outcomes = []
    for run in (function, compiled(function)):
        whole = torch.arange(24.0).reshape(3, 8)
        x, y = whole[:, ::2], torch.linspace(-1, 1, 4)
        results = run(x, y)
        for number, each in enumerate((*results[:3], *results[4:], y), 1):
            each.add_(number)
        outcomes.append([whole, *results])
        results[4].resize_(100)  # memory from NumPy could not grow
        del outcomes[-1][5]
    assert_alike(outcomes[1], outcomes[0])


def test_as_strided_reads_around_a_scatter():
    check(lambda x: torch.slice_scatter(x[1:], x[:1], 0, 0, 1).as_strided((2, 2), (1, 2), 5) + 1, torch.randn(4, 4))


def test_overlapping_inputs_that_are_changed():
    def function(a, b):
        a.add_(1)
        return a * b

    wholes = torch.arange(8.0), torch.arange(8.0)
    results = [run(each[:5], each[2:7]) for run, each in zip((function, compiled(function)), wholes, strict=True)]
    assert_alike([results[1], wholes[1]], [results[0], wholes[0]])


def test_odd_inputs():
    unaligned = torch.frombuffer(bytearray(50), dtype=torch.float32, count=12, offset=2).copy_(torch.randn(12))
    inputs = unaligned, torch.randn(1).expand(12), torch.empty(0), torch.tensor(2.0), torch.randn(12, 3)[:, 1]
    check(lambda *inputs: [each.exp() + 1 for each in inputs], *inputs)
    check(lambda z: (z.conj().imag * 2, z.abs() + 1), torch.randn(5, dtype=torch.complex64))


def test_dynamic_shapes_run_on_our_kernels_in_one_graph():
    layer, table = nn.Linear(8, 8), torch.randn(64, 8)

    def function(x):
        y = layer(x + table[: x.shape[1]]).view(x.shape[0], -1, 2, 4).transpose(1, 2)
        return functional.scaled_dot_product_attention(y, y, y).flatten(2) / y.shape[2]

    fast = compiled(function, dynamic=True)
    for batch, length in (3, 5), (2, 17), (7, 2), (3, 5):
        x = torch.randn(batch, length, 8)
        assert_alike(fast(x), function(x))
        assert not operators_run_by_pytorch(lambda x=x: fast(x))


def test_sizes_that_depend_on_the_data():
    def function(x):
        return (x[x.sin() > 0].exp() * 2).sum() + x.cos()

    fast = compiled(function)
    for x in torch.randn(9), torch.randn(9), torch.zeros(9):
        assert_alike(fast(x), function(x))


@pytest.mark.parametrize("index", [-1, 4, 2**40])
def test_a_bad_index_raises_pytorchs_error(index):
    fast = compiled(nn.Embedding(4, 3))
    with pytest.raises(IndexError, match="index out of range"):
        fast(torch.tensor([1, index]))
    assert fast(torch.tensor([1, 3])).shape == (2, 3)


def test_the_log_lists_what_stays_in_pytorch(log):
    check(lambda x: (x + 1).cumsum(0).relu().atan() * (x > 0).sum(), torch.randn(5))
    lines = log()
    assert "stays in PyTorch: 1 × aten.cumsum.default (no rule)" in lines
    assert "stays in PyTorch: 1 × aten.sum.default (it converts to int64)" in lines
    assert "inference graph, native calls: 3" in lines


def test_more_arrays_than_one_call_takes(monkeypatch):
    monkeypatch.setattr("lanewise.torch.partition._MOST_ARRAYS", 6)
    check(lambda *xs: [torch.var_mean(x * xs[0]) for x in xs], *torch.randn(9, 4))


def test_threads_call_one_model_at_once():
    model, _ = small_network()
    fast, inputs = compiled(model), [torch.randn(64, 3, 6, 6) for _ in range(40)]
    fast(inputs[0])
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_alike(list(pool.map(torch.no_grad()(fast), inputs)), list(map(model, inputs)))


def test_inference_mode_and_autocast():
    with torch.inference_mode():
        model, x = small_network()
        fast = compiled(model)
        for _ in range(2):
            with torch.autocast("cpu"):
                assert_alike(fast(x), model(x))
            model[0].weight.mul_(2)
        narrow = copy.deepcopy(model).bfloat16()
        check(narrow, x.bfloat16())


def test_another_target():
    model, x = small_network()
    with lw.target("neon"):
        check(model, x)


def test_pytorchs_threads_do_the_work_and_give_the_same_bits(set_threads):
    def thread_count():
        return len(os.listdir("/proc/self/task"))

    set_threads(6)
    fast, x, before = compiled(nn.LSTM(128, 256)), torch.randn(6, 16, 128), torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        alone = fast(x)[0]
        torch.set_num_threads(6)
        torch.ones(2**20).sum()  # starts the team
        started = thread_count()
        assert torch.equal(fast(x)[0], alone)
        assert thread_count() <= started
        set_threads(2)
        assert torch.equal(fast(x)[0], alone)
    finally:
        torch.set_num_threads(before)
