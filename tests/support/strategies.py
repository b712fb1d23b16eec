"""Hypothesis strategies for layouts, windows and whole calls."""

from hypothesis import strategies as st

from support.arrays import Form, channels_last, dense
from support.calls import LAYERS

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
def variations(draw, call):
    """The call as a function or a layer, with or without a post, and with or without `out`."""
    shape = call.result_shape
    return call._replace(
        as_layer=call.function in LAYERS and draw(st.booleans()),
        skip=draw(st.none() | broadcast_forms(shape)),
        out=draw(st.none() | forms(shape, writable=True)),
    )
