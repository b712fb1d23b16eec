"""Random networks under `jit`, against the same calls made one by one. The passes must not change the result."""

import contextlib
import functools
import math

import numpy as np
from support.graphs import in_small_bands
from support.targets import strictly_on

import lanewise as lw
from fuzz.trials.operators import EMULATED, NATIVE
from lanewise.api import settings

_MOST_ELEMENTS = 200_000
_ACTIVATIONS = (lw.relu, lw.relu6, lw.gelu, lw.silu, lw.tanh, lw.hardswish, lambda x: x * 0.5 - 1)


def _weight(dice, *shape):
    values = np.random.default_rng(dice.getrandbits(32)).standard_normal(shape, np.float32)
    return values / np.float32(math.sqrt(math.prod(shape[1:])))


def _width(dice):
    return dice.pick(3, 8, 16, 24, 64, 128, dice.size(70))


def conv(dice, x, _):
    channels, kernel = x.shape[1], dice.pick(1, 1, 1, 3, 3, 5, 2)
    groups = dice.pick(1, 1, channels, math.gcd(channels, 4))
    outputs = channels if groups > 1 or dice.chance(0.3) else _width(dice)
    arrays = _weight(dice, outputs, channels // groups, kernel, kernel), _weight(dice, outputs)
    stride, dilation = dice.pick((1, 1), (1, 1), (1, 1), (2, 1), (1, 2))
    options = {"stride": stride, "dilation": dilation, "padding": dice.pick("same", kernel // 2 * dilation)}
    return lambda x, _: lw.conv(x, *arrays, groups=groups, **options)


def conv_transpose(dice, x, _):
    (kernel, padding), groups = dice.pick((2, 0), (4, 1), (3, 0)), dice.pick(1, x.shape[1])
    weight, stride = _weight(dice, x.shape[1], 1 if groups > 1 else _width(dice), kernel, kernel), dice.pick(2, 2, 1)
    return lambda x, _: lw.conv_transpose(x, weight, stride=stride, padding=min(padding, stride - 1), groups=groups)


def linear(dice, x, _):
    weights = _weight(dice, hidden := _width(dice), x.shape[1]), _weight(dice, x.shape[1], hidden)
    return lambda x, _: lw.linear(lw.gelu(lw.linear(x.transpose(0, 2, 3, 1), weights[0])), weights[1]).transpose(
        0, 3, 1, 2
    )


def attention(dice, x, _):
    is_fused = dice.chance(0.5)

    def attend(x, _):
        tokens = lw.tanh(x).reshape(*x.shape[:2], -1)[..., :64].transpose(0, 2, 1)
        scores = lw.matmul(tokens, tokens.transpose(0, 2, 1)) / math.sqrt(x.shape[1])
        mixed = lw.attention(tokens, tokens, tokens) if is_fused else lw.matmul(lw.softmax(scores), tokens)
        return mixed.transpose(0, 2, 1)[:, :, None]

    return attend


def norm(dice, x, _):
    scale, shift = _weight(dice, 2, x.shape[1]) + 1
    return dice.pick(
        lambda x, _: lw.batch_norm(x, shift, abs(scale) + 0.5, scale, shift),
        lambda x, _: x * scale[:, None, None] + shift[:, None, None],
        lambda x, _: lw.group_norm(x, 1, scale, shift, eps=0.1),
        lambda x, _: lw.layer_norm(x.transpose(0, 2, 3, 1), scale, shift, eps=0.1).transpose(0, 3, 1, 2),
        lambda x, _: lw.softmax(lw.tanh(x), 1) * x.shape[1],
    )


def activation(dice, x, _):
    function = dice.choice(_ACTIVATIONS)
    return lambda x, _: function(x)


def resize(dice, x, _):
    return dice.pick(
        lambda x, _: lw.max_pool(x, 3, stride=2, padding=1),
        lambda x, _: lw.avg_pool(x, 2, padding=1),
        lambda x, _: lw.interpolate(x, scale_factor=2, mode="linear"),
        lambda x, _: x * lw.sigmoid(lw.adaptive_avg_pool(x, 1)),
        lambda x, _: x - x.mean(1, keepdims=True) / 2,
    )


def view(dice, x, _):
    return dice.pick(
        lambda x, _: x[:, x.shape[1] // 2 :],
        lambda x, _: x[:, :, ::2, ::-1],
        lambda x, _: x[-1:, :, -2:],
        lambda x, _: x.transpose(0, 1, 3, 2),
        lambda x, _: x.reshape(*x.shape[:2], 1, -1),
        lambda x, _: np.pad(x, ((0, 0), (0, 0), (1, 0), (2, 1))),
        lambda x, _: lw.channel_shuffle(x, math.gcd(x.shape[1], 2)),
    )


def join(dice, x, other):
    if x.shape == other.shape and dice.chance(0.7):
        return dice.pick(lambda x, other: x + other, lambda x, other: x * lw.tanh(other))
    return dice.pick(lambda x, other: lw.concat([x, other], 1), lambda x, other: lw.concat([other, x, other], 1))


_LAYERS = (*[conv] * 6, conv_transpose, linear, attention, norm, *[activation] * 3, resize, view, *[join] * 3)


def _network(dice):
    """Its input, and a function of it."""
    x = _weight(dice, dice.pick(1, 1, 2, 3), _width(dice), dice.size(36), dice.size(36))
    values, steps = [lw.reorder(x / x.std() if x.size > 1 else x, layout=dice.pick("nchw", "nhwc"))], []
    for _ in range(dice.randint(2, 10)):
        first, layer = dice.pick(*[len(values) - 1] * 5, dice.randrange(len(values))), dice.choice(_LAYERS)
        pixels = [(len(each), *each.shape[2:]) for each in values]
        second = dice.choice([place for place, each in enumerate(pixels) if each == pixels[first]])
        step = layer(dice, values[first], values[second])
        if (result := step(values[first], values[second])).size <= _MOST_ELEMENTS:
            dice.note((layer.__name__, step.__code__.co_firstlineno, first, second, result.shape))
            values.append(result)
            steps.append((step, first, second))
    returned = sorted({len(steps), dice.pick(len(steps), dice.randint(0, len(steps)))})

    def function(x):
        found = [x]
        for step, first, second in steps:
            found.append(step(found[first], found[second]))
        return [found[place] for place in returned]

    return values[0], function


def _assert_near(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max(initial=1))


def network(dice):
    (x, function), threads = _network(dice), dice.pick(1, 2, 2, 3, 8)
    name = dice.pick(*[dice.choice(NATIVE)] * 5, dice.choice(EMULATED or NATIVE))
    expected, bands = function(x), dice.pick(in_small_bands, contextlib.nullcontext)
    dice.note(x.shape, x.strides, name, threads, bands.__name__)
    with strictly_on(name), settings.threads(threads), bands():
        _assert_near(lw.jit(function)(x), expected, 3e-4)


def gradient(dice):
    """Both passes as one graph, against one graph for each."""
    x, function = _network(dice)
    results, pullback = lw.vjp(function, x)
    cotangents = [_weight(dice, *each.shape) for each in results]
    with settings.threads(dice.pick(2, 3)), in_small_bands():
        whole = lw.jit(functools.partial(_both_passes, function))(x, cotangents)
    _assert_near(whole, [*results, *pullback(cotangents)], 3e-3)


def _both_passes(function, x, cotangents):
    results, pullback = lw.vjp(function, x)
    return [*results, *pullback(cotangents)]


TRIALS = {"network": network, "gradient": gradient}
