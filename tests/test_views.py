"""What may be passed as an array, and what becomes of it."""

import array

import numpy as np
import pytest
from support.arrays import LAYOUTS, arranged, channels_last, dense, is_dense_in, read_only, small_integers
from support.calls import Arrays, assert_equal, call, check_arrays
from support.cases import conv, linear

import lanewise as lw
from lanewise import reference

# Each result has the shape of its first input, so that one can be written over the other.
OPERATORS = {
    "conv": conv(dense(2, 19, 5, 6), 19, 3, 3, padding=1),
    "Conv": conv(channels_last(2, 19, 5, 6), 19, 3, 3, padding=1, as_layer=True),
    "linear": linear(21, 21, 21),
    "Linear": linear(21, 21, 21, as_layer=True),
    "matmul": call("matmul", dense(21, 21), dense(21, 21)),
    "MaxPool": call("max_pool", dense(2, 3, 9, 21), kernel_size=3, stride=1, padding=1, as_layer=True),
    "adaptive_avg_pool": call("adaptive_avg_pool", dense(2, 3, 21), output_size=21),
    "reorder": call("reorder", dense(21, 21), layout="ba"),
}
on_every_operator = pytest.mark.parametrize("case", OPERATORS.values(), ids=OPERATORS)


def unaligned(values):
    moved = np.ndarray(values.shape, values.dtype, bytearray(values.nbytes + 1), 1, np.empty_like(values).strides)
    moved[...] = values
    return moved


def record_field(values):
    """Its strides are no multiple of its item size."""
    records = np.zeros(values.shape, [("value", np.float32), ("flag", np.uint8)])
    records["value"] = values
    return records["value"]


def byte_swapped(values):
    return values.astype(values.dtype.newbyteorder())


class Subclass(np.ndarray):
    pass


class OnlyArrayMethod:
    def __init__(self, values):
        self._values = values

    def __array__(self, dtype=None, copy=None):
        return self._values


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


WRITABLE_VIEWS = {
    "sliced": lambda values: np.repeat(values, 2, axis=-1)[..., ::2],
    "reversed": lambda values: np.flip(np.flip(values).copy()),
    "column-major": np.asfortranarray,
    "unaligned": unaligned,
    "record field": record_field,
    "byte-swapped": byte_swapped,
    "subclass": lambda values: values.view(Subclass),
}
INPUTS = {
    **WRITABLE_VIEWS,
    "read-only": read_only,
    "list": np.ndarray.tolist,
    "memoryview": memoryview,
    "__array__": OnlyArrayMethod,
    "__dlpack__": OnlyDLPack,
}


@on_every_operator
@pytest.mark.parametrize("kind", INPUTS)
def test_any_argument_may_be_of_any_kind(case, kind):
    case = case._replace(skip=dense(*case.result_shape))
    arrays = case.arrays()
    expected = check_arrays(case, arrays)  # the plan for plain arrays is now the one to be tried first
    *inputs, skip = map(INPUTS[kind], (*arrays.inputs, arrays.skip))
    for changed in (Arrays(inputs, skip, None), arrays._replace(inputs=[inputs[0], *arrays.inputs[1:]])):
        result = case.run(changed)
        assert type(result) is np.ndarray and result.dtype == (np.float64 if kind == "list" else np.float32)
        assert_equal(result, expected)


@on_every_operator
@pytest.mark.parametrize("kind", WRITABLE_VIEWS)
def test_out_may_be_any_writable_view(case, kind):
    case = case._replace(out=dense(*case.result_shape))
    arrays = case.arrays()
    expected, out = check_arrays(case, arrays), WRITABLE_VIEWS[kind](np.full_like(arrays.out, np.nan))
    assert case.run(arrays._replace(out=out)) is out
    assert_equal(out, expected)


@on_every_operator
@pytest.mark.parametrize("prepare", [np.asarray, byte_swapped])
def test_broadcast_inputs(case, prepare):
    inputs = [np.broadcast_to(prepare(values[..., :1]), values.shape) for values in case.arrays().inputs]
    check_arrays(case, Arrays(inputs, None, None))


@pytest.mark.quick
def test_overlapping_windows_as_an_input():
    rows, weight = np.lib.stride_tricks.sliding_window_view(small_integers(60), 21), small_integers(5, 21)
    assert_equal(lw.linear(rows, weight), rows @ weight.T)


@pytest.mark.quick
def test_python_numbers_and_buffers():
    assert_equal(lw.matmul((1, 2), array.array("f", [3, 4])), 11)
    assert_equal(lw.relu(-2), 0)


@on_every_operator
@pytest.mark.parametrize("shift", [0, 1, -1, "all but one element"])
def test_out_may_overlap_the_input(case, shift):
    arrays, form = case.arrays(), case.inputs[0]
    size = arrays.inputs[0].size
    memory, distance = np.zeros(4 * size, np.float32), size - 1 if isinstance(shift, str) else shift
    x, out, apart = (
        np.ndarray(form.shape, np.float32, memory, 4 * start, form.strides)
        for start in (size, size + distance, 3 * size)
    )
    x[...] = arrays.inputs[0]
    arrays = arrays._replace(inputs=[x, *arrays.inputs[1:]])
    expected = case.run(arrays._replace(out=apart))  # a plan for these very strides is now to be tried first
    assert case.run(arrays._replace(out=out)) is out
    assert_equal(out, expected)


@on_every_operator
def test_out_may_be_an_operand_of_post(case):
    case = case._replace(skip=case.inputs[0])
    arrays = case.arrays()
    expected = check_arrays(case, arrays)
    assert_equal(case.run(arrays._replace(out=arrays.skip)), expected)


@pytest.mark.parametrize("view", [np.transpose, np.flip, np.asarray])
@pytest.mark.quick
def test_out_may_be_another_view_of_the_second_factor(view):
    a, b = small_integers(70, 70), small_integers(70, 70, seed=1)
    expected = a @ b
    assert_equal(lw.matmul(a, b, out=view(b)), expected)


@pytest.mark.parametrize("name", ["conv", "linear", "matmul", "adaptive_avg_pool", "reorder"])
def test_a_function_sees_changes_made_in_place(name):
    case = OPERATORS[name]._replace(skip=dense(*OPERATORS[name].result_shape))
    arrays = case.arrays()
    for values in (*arrays.inputs, arrays.skip):
        check_arrays(case, arrays)
        values += 1
    check_arrays(case, arrays)


def test_an_array_reshaped_in_place_is_seen_anew():
    layer, x = lw.MaxPool(2), small_integers(1, 4, 6, 8)
    for shape in (x.shape, (1, 4, 8, 6), (4, 6, 8)):
        x.resize(shape)
        assert_equal(layer(x), reference.max_pool(x, 2))


def test_a_function_serves_more_sizes_than_it_remembers():
    x = small_integers(1500)
    for size in [*range(len(x)), 1, 2]:
        assert np.array_equal(lw.relu(x[:size]), np.maximum(x[:size], 0))


def test_an_operand_is_not_mistaken_for_a_bias():
    x, weight, row = small_integers(3, 5), small_integers(4, 5), small_integers(4)
    assert_equal(lw.linear(x, weight, row), x @ weight.T + row)
    assert_equal(lw.linear(x, weight, post=lambda y: y * row), x @ weight.T * row)


def test_operators_with_the_same_arrays_are_not_mixed_up():
    a, b = small_integers(5, 5), small_integers(5, 5, seed=1)
    for _ in range(2):
        assert_equal(lw.linear(a, b), a @ b.T)
        assert_equal(lw.matmul(a, b), a @ b)


@pytest.mark.parametrize("size", [3, 3000])
def test_each_result_is_writable_and_has_memory_of_its_own(size):
    x = small_integers(size)
    first, second = lw.relu(x), lw.relu(x)
    first[...] = 9
    assert_equal(second, np.maximum(x, 0))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("sizes", [(9,), (6, 9), (1, 9), (4, 6, 9)])
@pytest.mark.parametrize("is_cropped", [False, True])
def test_the_result_has_the_layout_of_the_input(layout, sizes, is_cropped):
    x = arranged(layout, small_integers(2, 6, *sizes))
    x = x[:, :4, ..., 1:] if is_cropped else x
    weight = small_integers(5, x.shape[1], *[1] * len(sizes))
    order = layout(*x.shape).order or range(x.ndim)
    for y in (lw.conv(x, weight), lw.max_pool(x, 1), lw.adaptive_avg_pool(x, 2), lw.relu(x), lw.reorder(x)):
        assert is_dense_in(y, order)


def test_a_channels_last_image_with_one_channel_stays_channels_last():
    x = small_integers(2, 6, 9, 1).transpose(0, 3, 1, 2)
    assert is_dense_in(lw.conv(x, small_integers(5, 1, 3, 3)), (0, 2, 3, 1))
