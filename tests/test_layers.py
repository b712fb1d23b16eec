"""What layers add to the functions: constants, further arguments, many sizes, pickling and `explain`."""

import copy
import functools
import operator
import pickle
import re
import tracemalloc

import numpy as np
import pytest
from support.arrays import LAYOUTS, arranged, small_integers
from support.calls import assert_equal, call
from support.cases import conv, linear
from support.plans import plans_of
from support.processes import run_python

import lanewise as lw
from lanewise import reference
from lanewise.targets import TARGETS

X, WEIGHT, BIAS = small_integers(2, 5, 6, 7), small_integers(19, 5, 3, 3), small_integers(19)
SCALE, SKIP = small_integers(19, 1, 1), small_integers(2, 19, 6, 7)
CONVOLVED = reference.conv(X, WEIGHT, BIAS, padding=1)


def block(post):
    return lw.Conv(WEIGHT, BIAS, padding=1, post=post)


@pytest.mark.parametrize("is_called_first", [False, True])
def test_constants_are_copied_when_the_layer_is_made(is_called_first):
    weight, bias, scale, shift, padding = WEIGHT.copy(), BIAS.copy(), SCALE.copy(), 3, [1, 1]
    layer = lw.Conv(weight, bias, padding=padding, post=lambda y: y * scale + shift)
    if is_called_first:
        layer(X)
    weight[...] = bias[...] = scale[...] = shift = padding[0] = 0
    for layout in LAYOUTS:
        assert_equal(layer(arranged(layout, X)), CONVOLVED * SCALE + 3)


@pytest.mark.quick
def test_layers_of_one_shape_keep_their_own_weights():
    layers = {sign: lw.Conv(sign * WEIGHT, sign * BIAS, padding=1) for sign in (1, -1)}
    for sign in (1, -1, 1):
        assert_equal(layers[sign](X), sign * CONVOLVED)


def test_further_parameters_of_post_are_arguments_of_the_call(target):
    layer = block(lambda y, skip, gain, shift=2: lw.relu(y * SCALE + skip) * gain + shift)
    for skip, gain in ((SKIP, 3), (SKIP + 1, 0.5), (SKIP[0, 0], SCALE), (4, SKIP)):
        expected = np.maximum(CONVOLVED * SCALE + skip, 0) * gain + 2
        assert_equal(layer(X, skip, gain), expected)
        assert_equal(layer(X, skip, gain=gain), expected)
        assert_equal(layer(X, gain=gain, skip=skip), expected)


class Scale:
    def __call__(self, y, factor):
        return y * factor


@pytest.mark.parametrize(
    ("post", "operands", "expected"),
    [
        (lw.relu, [], np.maximum(CONVOLVED, 0)),
        (abs, [], abs(CONVOLVED)),
        (np.negative, [], -CONVOLVED),
        (lw.maximum, [SKIP], np.maximum(CONVOLVED, SKIP)),
        (functools.partial(lw.clip, min=0, max=6), [], CONVOLVED.clip(0, 6)),
        (operator.methodcaller("clip", 0, 6), [], CONVOLVED.clip(0, 6)),
        (Scale(), [SCALE], CONVOLVED * SCALE),
        (lambda y, unused: y, [SKIP], CONVOLVED),
    ],
    ids=["relu", "built-in", "ufunc", "maximum", "partial", "no signature", "object", "unused parameter"],
)
def test_post_may_be_any_callable(post, operands, expected):
    assert_equal(block(post)(X, *operands), expected)


@pytest.mark.parametrize("groups", [1, 19])
def test_one_layer_serves_any_batch_size_and_layout(target, groups):
    weight = small_integers(19, 19 // groups, 3, 3)
    layer = lw.Conv(weight, BIAS, padding=1, groups=groups)
    for batch, *sizes in [(1, 9, 9), (3, 1, 1), (0, 4, 4), (2, 5, 40), (1, 9, 9)]:
        for layout in LAYOUTS:
            x = arranged(layout, small_integers(batch, 19, *sizes))
            expected = reference.conv(x, weight, BIAS, padding=1, groups=groups)
            assert_equal(np.round(layer(x), 2), expected)  # Winograd's fractions are not exact


def test_a_layer_serves_more_sizes_than_it_remembers():
    weight = small_integers(19, 7)
    layer = lw.Linear(weight)
    for rows in [*range(100)] * 2:
        x = small_integers(rows, 7)
        assert_equal(layer(x), x @ weight.T)


@pytest.mark.quick
def test_a_pooling_layer_serves_any_rank():
    layer = lw.AvgPool(2)
    for sizes in ((8,), (4, 6), (2, 4, 6)):
        x = small_integers(1, 3, *sizes)
        assert_equal(layer(x), reference.avg_pool(x, 2))


def test_new_sizes_and_weights_need_no_new_kernel(empty_cache):
    def convolve(batch, size):
        weight, x = small_integers(35, 23, 3, 2, seed=size), small_integers(batch, size, size, 23)
        with lw.precision("strict"):  # Winograd's filter follows the size; test_endurance.py bounds its kernels
            lw.Conv(weight, padding=1)(x.transpose(0, 3, 1, 2))
        return set(empty_cache.iterdir())

    compiled = convolve(1, 14)
    assert compiled and convolve(3, 14) == convolve(2, 19) == compiled


def test_a_repeated_call_with_out_allocates_no_array():
    layer, x = lw.Linear(small_integers(300, 200)), small_integers(100, 200)
    out = layer(x, out=layer(x))
    tracemalloc.start()
    layer(x, out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def through_buffers(layer):
    """The copy may not rely on memory that the receiver of out-of-band buffers goes on to reuse."""
    sent = []
    data = pickle.dumps(layer, protocol=5, buffer_callback=sent.append)
    received = [bytearray(buffer.raw()) for buffer in sent]
    twin = pickle.loads(data, buffers=received)
    for buffer in received:
        buffer[:] = bytes(len(buffer))
    return twin


@pytest.mark.parametrize(
    "duplicate",
    [lambda layer: pickle.loads(pickle.dumps(layer)), through_buffers, copy.copy, copy.deepcopy],
    ids=["pickle", "out-of-band", "copy", "deepcopy"],
)
def test_a_used_layer_with_a_lambda_can_be_duplicated(duplicate):
    def post(y, skip):
        return np.maximum(y * SCALE + skip, 0.5)

    for layer, x, skip in [
        (block(lambda y, skip: post(y, skip)), X, SKIP),
        (lw.Linear(small_integers(7, 7), post=post), SKIP, SKIP),
        (lw.MaxPool(3, stride=1, padding=1, post=post), SKIP, 1),
        (lw.AvgPool(3, stride=1, padding=1, count_include_pad=False, post=post), SKIP, 1),
    ]:
        expected, twin = layer(x, skip), duplicate(layer)
        assert type(twin) is type(layer)
        assert_equal(twin(x, skip=skip), expected)


def test_a_pickled_layer_runs_in_another_process(tmp_path):
    layer, path = block(lambda y: y * SCALE), tmp_path / "layer.pickle"
    path.write_bytes(pickle.dumps((layer, X, layer(X))))
    script = """
        import pickle
        layer, x, expected = pickle.load(open(os.environ["PICKLE"], "rb"))
        print(np.array_equal(layer(x), expected))
    """
    assert run_python(script, PICKLE=str(path)).stdout == "True\n"


def test_repr_shows_the_weight_and_options():
    assert re.fullmatch(r"Conv\(.*\(19, 5, 3, 3\).*padding=1.*\)", repr(block(None)))


def test_explain_names_target_tile_and_threads_without_compiling(target, empty_cache):
    text = lw.Conv(small_integers(23, 5, 2, 3), post=lambda y, skip: y - skip).explain(X, skip=1)
    assert all(word in text for word in (target, "conv", "tile", "threads"))
    assert not any(empty_cache.iterdir())


def test_explain_follows_the_input():
    layer = lw.MaxPool(2)
    inputs = [*(arranged(layout, X) for layout in LAYOUTS), X[..., ::-1]]
    assert len({layer.explain(x) for x in inputs}) == len(inputs)


def test_explain_refuses_what_a_call_would():
    with pytest.raises(ValueError, match="channels"):
        block(None).explain(SKIP)


@pytest.mark.parametrize("machine", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("as_layer", [False, True])
def test_scratch_does_not_grow_with_the_batch(machine, layout, as_layer):
    def memory(batch):
        cases = [
            conv(layout(batch, 64, 28, 28), 64, 3, 3, padding=1, skip=layout(batch, 64, 28, 28)),
            conv(layout(batch, 512, 7, 7), 512, 3, 3, padding=1),
            conv(layout(batch, 256, 14, 14), 1024, 1, 1),
            conv(layout(batch, 96, 28, 28), 96, 3, 3, groups=96),
            linear(batch, 4096, 1000),
            call("max_pool", layout(batch, 64, 56, 56), kernel_size=3, stride=2),
        ]
        plans = [plan for case in cases for plan in plans_of(case._replace(as_layer=as_layer).run_on_zeros, machine)]
        return np.array([(plan.scratch_bytes, plan.workspace_bytes) for plan in plans]).T

    (_, workspace), (scratch, huge_workspace) = memory(64), memory(2**16)
    assert (scratch <= 2 * 2**20).all()
    assert (huge_workspace <= workspace).all()


def test_annotations_of_a_users_function_need_not_resolve():
    def post(y: Missing, skip: Missing) -> Missing:  # noqa: F821
        return y + skip

    x = np.ones((2, 2), np.float32)
    assert_equal(lw.Linear(x, post=post)(x, x), 3 * x)
    assert_equal(lw.jit(post)(x, x), 2 * x)
