"""Random calls of each operator, of any size that the reference can afford."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from support.dtypes import DTYPES, bf16, f16, f32, f64, s8, s32, u8

import lanewise as lw
from lanewise import reference
from lanewise.reference import attention, elementwise, normalization, resampling

REALS = (f32, f32, f32, bf16, f16, f64)
POOLED = (*REALS, s8, u8, s32)
_MOST_EXACT_TERMS = 33_025  # a longer sum of bytes is refused
_BINARY = ("add", "sub", "mul", "div", "maximum", "minimum", "pow", "eq", "ne", "lt", "le", "gt", "ge")


class Drawn(NamedTuple):
    """The call is `function(*arrays, **options)`, and so is the reference's."""

    name: str
    function: Callable[..., Any]
    reference: Callable[..., Any]
    shapes: list[tuple[int, ...]]
    dtypes: list[Any]
    options: dict[str, Any]
    layer: Callable[..., Any] | None = None
    values: dict[int, Callable[..., Any]] = {}  # noqa: RUF012
    """For the arrays that cannot hold just any: makes them from normally distributed ones."""


def _plain(dice, name, module, shapes, dtypes=REALS, layer=None, **options):
    return Drawn(name, getattr(lw, name), getattr(module, name), shapes, [dice.choice(dtypes)] * 4, options, layer)


def _product(dice, name, shapes, layer=None, **options):
    factors = dice.pick(*[[dice.choice(REALS)] * 2] * 3, dice.choices(REALS, k=2), dice.choices((u8, s8), k=2))
    if math.prod(shapes[1][1:]) > _MOST_EXACT_TERMS or shapes[0][-1] > _MOST_EXACT_TERMS:
        factors = dice.choices(REALS, k=2)
    bias = s32 if factors[0] in (u8, s8) else dice.choice(REALS)
    return _plain(dice, name, reference, shapes, layer=layer, **options)._replace(dtypes=[*factors, bias])


def _window(dice, pixels):
    """An image's sizes, a kernel that fits it, and the options."""
    rank = dice.pick(2, 2, 2, 1, 3)
    axes = [
        (
            dice.pick(3, 3, 1, dice.size((40, 11, 4)[rank - 1])),
            dice.pick(1, 1, 2, dice.size(9)),
            dice.pick(1, 1, 1, 2, 5),
        )
        for _ in range(rank)
    ]
    kernel, stride, dilation = zip(*(axes[:1] * rank if dice.chance(0.6) else axes), strict=True)
    reaches = [(k - 1) * d for k, d in zip(kernel, dilation, strict=True)]
    is_usual = dice.chance(0.6)
    padding = [(r // 2, r // 2) if is_usual else (dice.randint(-1, r + 1), dice.randint(-1, r + 1)) for r in reaches]
    least = [max(1, reach + 1 - sum(pair)) for reach, pair in zip(reaches, padding, strict=True)]
    sizes = tuple(map(max, dice.shape(rank, pixels), least))
    return sizes, kernel, {"stride": stride, "dilation": dilation, "padding": dice.pick(*[tuple(padding)] * 5, "same")}


def _channels(dice, most):
    """The groups, and the input and output channels of each."""
    return dice.pick(
        *[(1, dice.size(most), dice.size(most))] * 2,
        (1, dice.randint(most // 8, most), dice.randint(most // 8, most)),
        (dice.size(most), 1, dice.pick(1, 1, dice.size(5))),
        (dice.size(9), dice.size(most // 6), dice.size(most // 6)),
    )


def _batch(dice):
    return dice.pick(*[1] * 12, *[2] * 6, 3, 5, 9, 0)


def conv(dice, work):
    (groups, inputs, outputs), batch = _channels(dice, int(work**0.5)), _batch(dice)
    sizes, kernel, options = _window(dice, max(9, work // (groups * max(inputs, outputs) * max(batch, 1))))
    shapes = [(batch, groups * inputs, *sizes), (groups * outputs, inputs, *kernel), (groups * outputs,)]
    return _product(dice, "conv", shapes[: dice.pick(2, 3)], lw.Conv, groups=groups, **options)


def conv_transpose(dice, work):
    (groups, inputs, outputs), batch = _channels(dice, int(work**0.4)), _batch(dice)
    sizes, kernel, options = _window(dice, 1)
    pixels = work // (groups * max(inputs, outputs) * max(batch, 1) * math.prod(options["stride"]))
    sizes = [max(size, 1) for size in dice.shape(len(sizes), max(2, pixels))]
    axes = list(zip(sizes, kernel, options["stride"], options["dilation"], strict=True))
    crops = [min(4, ((n - 1) * s + (k - 1) * d) // 2) for n, k, s, d in axes]
    options["padding"] = dice.pick("same", *[[(dice.randint(-2, c), dice.randint(-2, c)) for c in crops]] * 4)
    options["output_padding"] = [dice.pick(0, dice.randrange(max(s, d))) for _, _, s, d in axes]
    shapes = [(batch, groups * inputs, *sizes), (groups * inputs, outputs, *kernel), (groups * outputs,)]
    shapes = shapes[: dice.pick(2, 3)]
    return _plain(dice, "conv_transpose", resampling, shapes, layer=lw.ConvTranspose, groups=groups, **options)


def _leading(dice):
    return dice.shape(dice.pick(0, 0, 1, 2), 12)


def _shrunk(dice, shape):
    """A shape that broadcasts to this one."""
    return tuple(dice.pick(size, size, 1) for size in shape)[dice.pick(0, 0, 1) :]


def linear(dice, work):
    rows, depth, columns = dice.shape(3, 30 * work)
    shapes = [(*_leading(dice), rows, depth)[dice.pick(0, 0, 0, -1) :], (columns, depth), (columns,)]
    return _product(dice, "linear", shapes[: dice.pick(2, 3)], lw.Linear)


def matmul(dice, work):
    batch, (rows, depth, columns) = _leading(dice), dice.shape(3, 10 * work)
    shapes = [(*_shrunk(dice, batch), rows, depth), (*_shrunk(dice, batch), depth, columns)]
    return _product(dice, "matmul", [(depth,) if dice.chance(0.1) else shape for shape in shapes])


def pool(dice, work):
    batch, channels = _batch(dice), dice.size(200)
    sizes, kernel, options = _window(dice, max(9, work // (channels * max(batch, 1))))
    name, layer = dice.pick(("max_pool", lw.MaxPool), ("avg_pool", lw.AvgPool))
    options |= {"kernel_size": kernel, "ceil_mode": dice.chance(0.4)}
    options |= {"count_include_pad": dice.chance(0.5)} if name == "avg_pool" else {}
    return _plain(dice, name, reference, [(batch, channels, *sizes)], POOLED, layer, **options)


def resize(dice, work):
    batch, channels, rank = _batch(dice), dice.size(200), dice.pick(2, 2, 1, 3)
    pixels = max(9, work // (channels * max(batch, 1)))
    sizes, wanted = ([max(size, 1) for size in dice.shape(rank, most)] for most in (pixels, min(pixels, 900)))
    shapes, mode = [(batch, channels, *sizes)], dice.pick("linear", "linear", "nearest", "nearest-exact")
    if dice.chance(0.3):
        return _plain(dice, "adaptive_avg_pool", reference, shapes, POOLED, output_size=dice.pick(1, wanted, wanted))
    options = dice.pick({"size": wanted}, {"scale_factor": dice.pick(2, 1.5, 1.1)})
    corners = mode == "linear" and dice.chance(0.5)
    return _plain(dice, "interpolate", resampling, shapes, POOLED, mode=mode, align_corners=corners, **options)


def reduce(dice, work):
    shape = dice.shape(dice.randint(1, 5), work)
    if dice.chance(0.4):
        name = dice.pick("softmax", "log_softmax")
        return _plain(dice, name, normalization, [shape], axis=dice.randrange(-len(shape), len(shape)))
    operation = dice.pick("sum", "mean", "var", "norm", *["min", "max"] * all(shape))
    options = {"axis": dice.sample(range(len(shape)), dice.randint(1, len(shape))), "keepdims": dice.chance(0.5)}
    dtypes = DTYPES if operation in ("min", "max") else REALS
    return _plain(dice, "reduce", normalization, [shape], dtypes, operation=operation, p=dice.pick(2, 1, 3), **options)


def norm(dice, work):
    shape, count = dice.shape(dice.randint(2, 5), work), dice.pick(0, 1, 2)
    name = dice.pick("layer_norm", "rms_norm", "group_norm", "batch_norm", "local_response_norm")
    if name in ("layer_norm", "rms_norm"):
        return _plain(dice, name, normalization, [shape, *[shape[-dice.pick(1, 1, 2) :]] * count], eps=0.01)
    if name == "local_response_norm":
        options = {"size": dice.size(40), "alpha": 0.7, "beta": dice.pick(0.75, 0.4), "k": 2}
        return _plain(dice, name, normalization, [shape], **options)
    drawn = _plain(dice, name, normalization, [shape, *[shape[1:2]] * count], eps=0.01)
    if name == "group_norm":
        between = [dice.choice([n for n in range(1, max(shape[1], 1) + 1) if shape[1] % n == 0])]
    elif math.prod(shape) > shape[1] and dice.chance(0.5):
        between, drawn.options["training"] = [None, None], True
    else:
        return drawn._replace(shapes=drawn.shapes + [shape[1:2]] * 2, dtypes=drawn.dtypes * 2, values={2: abs})

    def after_x(function):
        return lambda x, *rest, **options: function(x, *between, *rest, **options)

    dice.note(between)
    return drawn._replace(function=after_x(drawn.function), reference=after_x(drawn.reference))


def attend(dice, work):
    batch, heads, group = _leading(dice)[:1], dice.size(4), dice.pick(1, 1, dice.size(8))
    queries, keys = dice.shape(2, max(9, work // (heads * group)))
    size = dice.size(130)
    shapes = [(heads * group, queries, size), (heads, keys, size), (heads, keys, dice.pick(size, dice.size(130)))]
    shapes = [(*batch, *shape) for shape in shapes]
    drawn = _plain(dice, "attention", attention, shapes, is_causal=dice.chance(0.4), scale=dice.pick(None, None, -0.1))
    if dice.chance(0.5):
        shapes.append(_shrunk(dice, (*shapes[0][:-1], keys)))
        if dice.chance(0.5):
            drawn.dtypes[3] = np.bool_
            return drawn._replace(values={3: lambda values: values > dice.pick(-1, 0, 1)})
    return drawn


def pointwise(dice, work):
    name = dice.choice([name for name in elementwise.FUNCTIONS if name not in ("clip", "clamp", "prelu")])
    shape, count = dice.shape(dice.randint(0, 6), work), 3 if name == "where" else 1 + (name in _BINARY)
    shapes = [dice.pick(shape, _shrunk(dice, shape)) for _ in range(count)]
    dtypes = [dice.choice(REALS)] * count if dice.chance(0.7) else dice.choices(REALS, k=count)
    return Drawn(name, getattr(lw, name), elementwise.FUNCTIONS[name], shapes, dtypes, {})


def move(dice, work):
    shape, dtype = dice.shape(dice.randint(2, 6), work), dice.pick(f32, dice.choice(DTYPES))
    name, axis = dice.pick("reorder", "reorder", "concat", "take", "channel_shuffle"), dice.randrange(len(shape))
    if name == "concat":
        shapes = [(*shape[:axis], dice.randint(0, shape[axis]), *shape[axis + 1 :]) for _ in range(dice.size(5))]
        joiners = [lambda *arrays, join=join, **options: join(arrays, **options) for join in (lw.concat, np.concat)]
        return Drawn(name, *joiners, shapes, [dtype] * len(shapes), {"axis": axis})
    if name == "take" and (size := shape[axis]):
        chosen = dice.shape(dice.randint(0, 2), 2 * size)
        values = {1: lambda values: (1e4 * values).astype(int) % (2 * size) - size}
        return Drawn(name, lw.take, np.take, [shape, chosen], [dtype, s32], {"axis": axis}, values=values)
    if name == "channel_shuffle" and shape[1]:
        groups = dice.choice([n for n in range(1, shape[1] + 1) if shape[1] % n == 0])
        return _plain(dice, name, resampling, [shape], [dtype], groups=groups)
    return Drawn("reorder", lw.reorder, np.asarray, [shape], [dtype], {})


FAMILIES = [conv, conv_transpose, linear, matmul, pool, resize, reduce, norm, attend, pointwise, move]
