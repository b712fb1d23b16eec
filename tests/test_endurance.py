"""Many shapes, many compilations and huge arrays. `pytest -m long` runs them at full scale."""

import numpy as np
import pytest
from support.arrays import Form, dense, normal, small_integers, zeros
from support.calls import assert_equal, assert_within_bound
from support.processes import run_python

import lanewise as lw

LAYERS = {
    "Winograd convolution": "lw.Conv(ones(64, 64, 3, 3), padding=1), images(64)",
    "pointwise convolution": "lw.Conv(ones(64, 32, 1, 1)), images(32)",
    "depthwise convolution": "lw.Conv(ones(32, 1, 3, 3), padding=1, groups=32), images(32)",
    "max pool": "lw.MaxPool(3, stride=2, padding=1), images(32)",
    "average pool": "lw.AvgPool(2), images(32)",
    "linear": "lw.Linear(ones(64, 64)), (data[: 64 * rows].reshape(-1, 64) for rows in range(1, 2001))",
}
MEMORY = """
    from lanewise.codegen import loading

    def megabytes():
        return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20

    def ones(*shape):
        return np.ones(shape, np.float32)
"""
PAST_32_BITS = 2**31 + 37


def scales(name, quick, full):
    return pytest.mark.parametrize(name, [quick, pytest.param(full, marks=pytest.mark.long)])


@scales("shapes", 150, 2000)
@pytest.mark.parametrize("name", LAYERS)
def test_new_shapes_take_few_kernels_and_little_memory(name, shapes):
    script = f"""
        def images(channels):
            for height, width in 8 + np.random.default_rng(0).permutation([*np.ndindex(45, 45)]):
                image = data[: channels * height * width]
                last = image.reshape(1, height, width, channels).transpose(0, 3, 1, 2)
                yield last if height % 2 else image.reshape(last.shape)

        data = ones(2**18)
        layer, inputs = {LAYERS[name]}
        layer(next(inputs))  # which brings in the package and LLVM
        before = megabytes()
        for _ in range({shapes} - 1):
            layer(next(inputs))
        print(megabytes() - before, loading._load.cache_info().misses)
    """
    grown, kernels = map(float, run_python(MEMORY, script, timeout=600).stdout.split())
    assert grown < 50 and kernels < 40


@scales("scale", 20, 1)
def test_compilations_reach_a_plateau(scale, empty_cache):
    """At a smaller scale every cache is as much smaller."""
    script = f"""
        import functools
        from lanewise.api import dispatch
        from lanewise.codegen import compiler

        compiler._LOADS_PER_LINKER //= {scale}
        dispatch._FUNCTION_PLANS //= {scale}
        for module, name in ((loading, "_load"), (dispatch, "_find_function")):
            cached = getattr(module, name)
            setattr(module, name, functools.lru_cache(cached.cache_info().maxsize // {scale})(cached.__wrapped__))

        x, count = ones(40), 10_000 // {scale}
        for number in range(count):
            assert lw.kernel("()->()")(lambda k, x, y: y.store(x[()] + number))(x)[-1] == number + 1
            if number + 1 in (count // 2, count):
                print(megabytes())
        print(loading._load.cache_info().misses - count)
    """
    halfway, last, missing = map(float, run_python(MEMORY, script, timeout=3000).stdout.split())
    # llvmlite never frees 1.5 kB of each pass builder, which keeps about as much again from being reused.
    assert missing == 0 and last - halfway < max(1.5, 20 / scale)


FAR_CALLS = {
    "conv": lambda x: lw.conv(x, normal(24, 16, 3, 3), padding=1),
    "depthwise": lambda x: lw.conv(x, normal(16, 1, 3, 3), groups=16),
    "conv_transpose": lambda x: lw.conv_transpose(x, normal(16, 3, 2, 2), stride=2),
    "linear": lambda x: lw.linear(x, normal(20, 9)),
    "matmul": lambda x: lw.matmul(x.mT, x),
    "max_pool": lambda x: lw.max_pool(x, 2),
    "adaptive_avg_pool": lambda x: lw.adaptive_avg_pool(x, 1),
    "interpolate": lambda x: lw.interpolate(x, scale_factor=2, mode="bilinear"),
    "softmax": lambda x: lw.softmax(x, 1),
    "group_norm": lambda x: lw.group_norm(x, 2),
    "reduce": lambda x: lw.reduce(x, "sum"),
    "attention": lambda x: lw.attention(x, x, x),
    "take": lambda x: lw.take(x, [8, 0], 2),
    "reorder": lambda x: np.asarray(lw.reorder(x, layout="nChw8c")),
    "out": lambda x: lw.abs(np.array(x), post=lambda y: y - x, out=x),
}


@pytest.mark.parametrize("name", FAR_CALLS)
def test_elements_that_lie_more_than_2_to_the_32_apart(name):
    """Along each axis in turn. Only the pages that hold elements exist."""
    values = small_integers(2, 16, 9, 9)
    expected = FAR_CALLS[name](values.copy())
    for axis, size in enumerate(values.shape):
        order = (axis, *(other for other in range(4) if other != axis))
        steps = [1 + (other == axis) * 2**32 // (values.size // size * (size - 1)) for other in range(4)]
        far = zeros(Form(values.shape, order, tuple(steps)))
        far[...] = values
        assert_within_bound(FAR_CALLS[name](far), expected)


def sparse(shape, dtype):
    """Zeros that take no memory, but for a last element of 3."""
    array = zeros(dense(*shape, dtype=dtype))
    array[(-1,) * array.ndim] = 3
    return array


def test_a_reduction_of_more_than_2_to_the_31_elements():
    assert lw.reduce(sparse([PAST_32_BITS], np.uint8), "max") == 3


HUGE_CALLS = {
    "elementwise": ([PAST_32_BITS], np.int8, lambda x: lw.relu(x)),
    "transpose": ([2**16 + 1, 2**15 + 1], np.int8, lambda x: lw.reorder(x, layout="ba")),
    "concat": ([PAST_32_BITS], np.int8, lambda x: lw.concat([x[:5], x])),
    "take": ([PAST_32_BITS], np.int8, lambda x: lw.take(x, [0, PAST_32_BITS - 1])),
    "sum": ([PAST_32_BITS], np.float16, lambda x: lw.reduce(x, "sum")),
    "rms_norm": ([PAST_32_BITS], np.float16, lambda x: lw.rms_norm(x, eps=1)),
    "tall linear": ([2**27 + 1, 16], np.float16, lambda x: lw.linear(x, np.eye(16, dtype=np.float16))),
    "more rows": ([PAST_32_BITS, 1], np.float16, lambda x: lw.linear(x, np.ones((1, 1), np.float16))),
    "deep matmul": ([PAST_32_BITS], np.float32, lambda x: lw.matmul(x, x, post=lambda y: y / 3)),
    "wide conv": ([1, 1, 2**16, 2**15 + 1], np.float16, lambda x: lw.conv(x, np.ones((1, 1, 2, 2), np.float16))),
    "long conv": ([1, 1, PAST_32_BITS], np.float16, lambda x: lw.conv(x, np.ones((1, 1, 2), np.float16))),
    "long pool": ([1, 1, PAST_32_BITS], np.int8, lambda x: lw.max_pool(x, 2, stride=1)),
    "global pool": ([1, 1, PAST_32_BITS], np.float16, lambda x: lw.adaptive_avg_pool(x, 1, post=lambda y: y * x.size)),
    "interpolate": ([1, 1, 2**16, 2**15 + 1], np.int8, lambda x: lw.interpolate(x, scale_factor=1)),
}


@pytest.mark.long
@pytest.mark.parametrize("name", HUGE_CALLS)
def test_more_than_2_to_the_31_elements(name):
    shape, dtype, function = HUGE_CALLS[name]
    y = function(sparse(shape, dtype))
    assert_equal(y[(-1,) * y.ndim], 3)
    assert np.count_nonzero(y.view(f"u{y.itemsize}")) == 1
