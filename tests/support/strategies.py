"""Hypothesis strategies for layouts, windows and whole calls."""

from hypothesis import strategies as st

from support.arrays import Form, channels_last, dense
from support.calls import LAYERS, call

_LARGEST_IMAGE = {1: 80, 2: 22, 3: 6}


def one_of(*options):
    """Repeat an option to draw it more often."""
    return st.sampled_from(options)


@st.composite
def forms(draw, shape, writable=False):
    """Mostly the two usual layouts, but also any permuted, stepped, reversed, cropped or broadcast view."""
    kind, rank = (
        draw(one_of("dense", "dense", "channels last", "channels last", "permuted", "view")),
        len(shape),
    )
    if kind == "dense" or not rank:
        return dense(*shape)
    if kind == "channels last" and rank > 2:
        return channels_last(*shape)
    order = tuple(draw(st.permutations(range(rank))))
    if kind != "view":
        return Form(shape, order)
    steps = one_of(1, 1, 2, -1, 5, *([] if writable else [0]))
    return Form(shape, order, tuple(draw(steps) for _ in shape), margin=draw(one_of(0, 1)))


def image_sizes(rank):
    return st.tuples(*[st.integers(1, _LARGEST_IMAGE[rank])] * rank)


@st.composite
def windows(draw):
    """An image's sizes, a kernel that fits it, and stride, dilation and padding."""
    rank = draw(one_of(2, 2, 1, 3))
    sizes = list(draw(image_sizes(rank)))
    if draw(one_of(False, False, False, False, True)):
        return sizes, (1,) * rank, {}
    kernel = tuple(draw(one_of(3, 3, 1, 2, *([5, 9] if rank < 3 else []))) for _ in sizes)
    stride = tuple(draw(one_of(1, 1, 1, 2, 2, 3, 5)) for _ in sizes)
    dilation = tuple(draw(one_of(1, 1, 1, 2)) for _ in sizes)
    side = one_of(0, 1, 1, 2, 4, -1)
    padding = draw(one_of(0, 1, "same", "valid") | st.tuples(*[st.tuples(side, side)] * rank))
    if padding != "same":
        for axis in range(rank):
            added = {0: 0, "valid": 0, 1: 2}[padding] if padding in (0, 1, "valid") else sum(padding[axis])
            sizes[axis] = max(sizes[axis], (kernel[axis] - 1) * dilation[axis] + 1 - added)
    return sizes, kernel, {"stride": stride, "dilation": dilation, "padding": padding}


@st.composite
def broadcast_forms(draw, shape):
    """The form of any operand that broadcasts to a shape."""
    sizes = tuple(draw(one_of(size, size, 1)) for size in shape)
    return draw(forms(sizes[draw(one_of(0, 0, 1, 2)) :]))


@st.composite
def variations(draw, case):
    """The call as a function or a layer, with or without a post, and with or without `out`."""
    shape = case.result_shape
    return case._replace(
        as_layer=case.function in LAYERS and draw(st.booleans()),
        skip=draw(st.none() | broadcast_forms(shape)),
        out=draw(st.none() | forms(shape, writable=True)),
    )


# Each draws the groups, and the input and output channels of one group.
CHANNELS = {
    "dense": st.tuples(st.just(1), one_of(8, 1, 2, 3, 17, 40), one_of(16, 1, 2, 5, 24, 70)),
    "grouped": st.tuples(one_of(2, 3), one_of(3, 8, 17), one_of(5, 16, 19)),
    "depthwise": st.tuples(one_of(19, 2, 5, 16, 70), st.just(1), one_of(1, 1, 1, 2, 3, 4)),
    "small groups": st.tuples(one_of(5, 2, 8, 19), one_of(2, 3, 4, 8), one_of(4, 1, 2, 8)),
}


@st.composite
def convolutions(draw, channels):
    (groups, group_in, group_out), (sizes, kernel, options) = draw(channels), draw(windows())
    x = draw(forms((draw(one_of(1, 2, 3)), groups * group_in, *sizes)))
    weight = draw(forms((groups * group_out, group_in, *kernel)))
    bias = [draw(forms((groups * group_out,)))] if draw(st.booleans()) else []
    return draw(variations(call("conv", x, weight, *bias, groups=groups, **options)))


def _product_sizes():
    sizes = one_of(7, 1, 2, 5, 16, 33, 70)
    return st.tuples(sizes, one_of(7, 1, 2, 16, 33, 130, 1500), sizes)


@st.composite
def inner_products(draw):
    rows, depth, columns = draw(_product_sizes())
    x = draw(forms((*draw(one_of((rows,), (), (2, rows), (2, 3, rows % 8))), depth)))
    bias = [draw(forms((columns,)))] if draw(st.booleans()) else []
    return draw(variations(call("linear", x, draw(forms((columns, depth))), *bias)))


@st.composite
def matrix_products(draw):
    rows, depth, columns = draw(_product_sizes())
    batches = one_of((), (), (3,), (1,), (2, 1), (2, 3))
    a = (*draw(batches), rows, depth) if draw(one_of(True, True, True, False)) else (depth,)
    b = (*draw(batches), depth, columns) if draw(one_of(True, True, True, False)) else (depth,)
    return draw(variations(call("matmul", draw(forms(a)), draw(forms(b)))))


@st.composite
def images(draw, sizes):
    return draw(forms((draw(one_of(1, 2)), draw(one_of(3, 1, 16, 21, 70)), *sizes)))


@st.composite
def pools(draw, function):
    sizes, kernel, options = draw(windows())
    options = {**options, "kernel_size": kernel, "ceil_mode": draw(st.booleans())}
    if draw(one_of(False, False, True)):
        options["stride"] = None
    if function == "avg_pool":
        options["count_include_pad"] = draw(st.booleans())
    return draw(variations(call(function, draw(images(sizes)), **options)))


@st.composite
def adaptive_pools(draw):
    sizes = draw(one_of(2, 1, 3).flatmap(image_sizes))
    output_size = draw(one_of(1, 2) | st.tuples(*[one_of(1, 2, 3, 7, None)] * len(sizes)))
    return draw(variations(call("adaptive_avg_pool", draw(images(sizes)), output_size=output_size)))


products = st.one_of(*map(convolutions, CHANNELS.values()), inner_products(), matrix_products())
