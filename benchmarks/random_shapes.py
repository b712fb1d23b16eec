"""Seeded problems that could be layers of a network, but are from none."""

import math
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

from lanewise.cli.problem_strings import parse

Table = dict[str, Any]  # as in layers/*.toml
Drawer = Callable[[Random], Table]

_MOST_MULTIPLY_ADDS = 2e9
_LEAST_MULTIPLY_ADDS = 5e5


def draw(driver: str) -> list[Table]:
    random = Random(driver)
    return [_draw_plausible(driver, drawer, random) for drawer, count in _DRAWERS.get(driver, []) for _ in range(count)]


def sweep(seed: str) -> list[str]:
    """Convolutions of every kind that networks have, about as often as they have it."""
    random = Random(seed)
    drawers = [drawer for drawer, count in _SWEEP for _ in range(count)]
    random.shuffle(drawers)
    return [_draw_plausible("conv", drawer, random)["problems"][0].removesuffix("_nrandom") for drawer in drawers]


def _draw_plausible(driver: str, drawer: Drawer, random: Random) -> Table:
    while True:
        table = drawer(random)
        work = getattr(parse(driver, table["problems"][0]).problem, "multiply_adds", None)
        if work is None or _LEAST_MULTIPLY_ADDS <= work <= _MOST_MULTIPLY_ADDS:
            return table


def _table(text: str, **options: Any) -> Table:
    return {"problems": [f"{text}_nrandom"], **options}


def log_uniform(random: Random, low: float, high: float) -> int:
    return round(math.exp(random.uniform(math.log(low), math.log(high))))


def draw_width(random: Random, low: float, high: float) -> int:
    """Mostly a multiple of 8 or 32, as designers choose; sometimes anything, as pruning leaves."""
    multiple = random.choice((1, 8, 8, 32, 32))
    return -(-log_uniform(random, low, high) // multiple) * multiple


def feature_map(random: Random) -> tuple[int, int, int, int]:
    """Batch, channels, height and width. Networks widen as their images shrink."""
    height = log_uniform(random, 7, 128)
    width = random.choice((height, height * 4 // 3))
    return random.choice((1, 1, 1, 2, 8)), draw_width(random, 1500 / height, 12000 / height), height, width


def _window(height: int, width: int, kernel: int, stride: int) -> str:
    sizes = {"h": height, "w": width}
    return "".join(f"_i{a}{size}k{a}{kernel}s{a}{stride}p{a}{(kernel - 1) // 2}" for a, size in sizes.items())


def _dense_conv(random: Random, kernels: tuple[int, ...]) -> Table:
    batch, channels, *image = feature_map(random)
    window = _window(*image, random.choice(kernels), random.choice((1, 1, 1, 2)))
    return _table(f"mb{batch}ic{channels}oc{draw_width(random, channels / 4, channels * 4)}{window}")


def _grouped_conv(random: Random) -> Table:
    batch, channels, *image = feature_map(random)
    group_width = random.choice((1, 1, 1, 8))
    groups = -(-channels // group_width)
    window = _window(*image, random.choice((3, 3, 5, 7)), random.choice((1, 1, 2)))
    return _table(f"g{groups}mb{batch}ic{groups * group_width}oc{groups * group_width}{window}")


def _first_conv(random: Random) -> Table:
    kernel, stride = random.choice(((3, 1), (3, 2), (3, 2), (5, 2), (7, 2), (4, 4), (11, 4), (16, 16)))
    size, channels = 16 * log_uniform(random, 4, 40), draw_width(random, 16, 64) * (8 if stride == 16 else 1)
    window = f"_ih{size}kh{kernel}sh{stride}ph{(kernel - 1) // 2 * (kernel != stride)}"
    return _table(f"mb{random.choice((1, 1, 8))}ic{random.choice((1, 3, 3, 3, 4))}oc{channels}{window}")


def _last_conv(random: Random) -> Table:
    batch, channels, *image = feature_map(random)
    return _table(f"mb{batch}ic{channels}oc{log_uniform(random, 1, 24)}{_window(*image, random.choice((1, 3)), 1)}")


def _few_groups_conv(random: Random) -> Table:
    batch, channels, *image = feature_map(random)
    groups = -(-channels // (width := random.choice((4, 8, 16, 24, 32, 64))))
    window = _window(*image, random.choice((1, 3, 3, 3)), random.choice((1, 1, 2)))
    return _table(f"g{groups}mb{batch}ic{groups * width}oc{groups * width}{window}")


def _dilated_conv(random: Random) -> Table:
    batch, channels, size, _ = feature_map(random)
    gap = min(random.choice((2, 2, 4, 6, 12)), size // 3)
    return _table(f"mb{batch}ic{channels}oc{draw_width(random, channels / 2, channels)}_ih{size}kh3dh{gap - 1}ph{gap}")


def _strip_conv(random: Random) -> Table:
    batch, channels, height, width = feature_map(random)
    tall, wide = random.sample((1, random.choice((3, 5, 7))), 2)
    return _table(f"mb{batch}ic{channels}oc{channels}_ih{height}kh{tall}ph{tall // 2}_iw{width}kw{wide}pw{wide // 2}")


def _audio_conv(random: Random) -> Table:
    channels, length, kernel = (
        draw_width(random, 32, 768),
        log_uniform(random, 50, 4000),
        random.choice((3, 5, 7, 11)),
    )
    groups, stride = random.choice((1, 1, 1, channels)), random.choice((1, 1, 2))
    return _table(f"g{groups}mb1ic{channels}oc{channels}_iw{length}kw{kernel}sw{stride}pw{kernel // 2}")


def _volume_conv(random: Random) -> Table:
    size = log_uniform(random, 6, 48)
    channels = draw_width(random, 400 / size, 1600 / size)
    return _table(f"mb1ic{channels}oc{channels * random.choice((1, 2))}_id{size}kd3sd{random.choice((1, 1, 2))}pd1")


def _linear(random: Random) -> Table:
    rows, depth, columns = (
        log_uniform(random, 1, 512),
        draw_width(random, 128, 4096),
        draw_width(random, 64, 4096),
    )
    return _table(f"mb{rows}ic{depth}oc{columns}")


def _matmul(random: Random) -> Table:
    heads, length, size = (
        random.choice((1, 4, 8, 16)),
        log_uniform(random, 16, 512),
        draw_width(random, 32, 256),
    )
    return _table(f"{heads}x{length}x{size}:{heads}x{size}x{length}")


def _recurrent(random: Random) -> Table:
    batch, width = random.choice((1, 1, 2, 4, 16, 40)), draw_width(random, 128, random.choice((320, 320, 1024)))
    text = f"t{log_uniform(random, 10, 200)}mb{batch}sic{width}slc{draw_width(random, 40, 2 * width)}"
    return _table(text, alg=random.choice(("lstm", "lstm", "lbr_gru", "gru")))


def _deconv(random: Random) -> Table:
    batch, channels, size, _ = feature_map(random)
    window = random.choice(("kh2sh2", "kh4sh2ph1", "kh4sh2ph1", f"oh{2 * size}kh3sh2ph1"))
    return _table(f"mb{batch}ic{channels}oc{draw_width(random, channels / 4, channels)}_ih{size}{window}")


def _resampling(random: Random) -> Table:
    batch, channels, height, width = feature_map(random)
    alg, factor = random.choice((("nearest", 2), ("linear", 2), ("linear", 4), ("linear", random.uniform(0.5, 2))))
    return _table(f"mb{batch}ic{channels}_ih{height}oh{int(height * factor)}_iw{width}ow{int(width * factor)}", alg=alg)


def _rows(random: Random, **options: Any) -> Table:
    return _table(f"{log_uniform(random, 16, 2048)}x{draw_width(random, 64, 4096)}", **options)


def _reduction(random: Random) -> Table:
    shape, axes = feature_map(random), random.choice(((1,), (2, 3), (3,), (0, 2, 3)))
    kept = (1 if axis in axes else size for axis, size in enumerate(shape))
    text = ":".join("x".join(map(str, sizes)) for sizes in (shape, kept))
    return _table(text, alg=random.choice(("sum", "mean", "max", "norm")))


def _attention(random: Random) -> Table:
    heads, size = random.choice((2, 4, 8, 12, 16)), random.choice((32, 48, 64, 64, 96, 128))
    return _table(f"mb1h{heads}_q{log_uniform(random, 128, 4096)}_d{size}", mask=random.choice((None, "causal")))


def _pool(random: Random) -> Table:
    batch, channels, *image = feature_map(random)
    window = _window(*image, *random.choice(((2, 2), (2, 2), (3, 2), (3, 2), (3, 1))))
    return _table(f"mb{batch}ic{channels}{window}", alg=random.choice(("max", "max", "avg_p", "avg_np")))


def _reorder(random: Random) -> Table:
    source, destination = random.sample(("nchw", "nhwc"), 2)
    return _table("x".join(map(str, feature_map(random))), stag=source, dtag=destination)


def _blocked_reorder(random: Random) -> Table:
    tags = [random.choice(("nchw", "nhwc")), random.choice(("nChw16c", "nChw16c", "nChw8c", "nChw4c"))]
    source, destination = random.sample(tags, 2)
    return _table("x".join(map(str, feature_map(random))), stag=source, dtag=destination)


_DRAWERS: dict[str, list[tuple[Drawer, int]]] = {
    "conv": [
        (partial(_dense_conv, kernels=(1,)), 10),
        (partial(_dense_conv, kernels=(3, 3, 3, 5)), 8),
        (_grouped_conv, 6),
    ],
    "deconv": [(_deconv, 5)],
    "resampling": [(_resampling, 6)],
    "softmax": [(_rows, 3)],
    "lnorm": [(_rows, 3)],
    "eltwise": [(partial(_rows, alg="gelu"), 2)],
    "reduction": [(_reduction, 8)],
    "attention": [(_attention, 5)],
    "ip": [(_linear, 8)],
    "matmul": [(_matmul, 4)],
    "pool": [(_pool, 8)],
    "rnn": [(_recurrent, 8)],
    "reorder": [(_reorder, 8), (_blocked_reorder, 8)],
}
_SWEEP: list[tuple[Drawer, int]] = [
    (partial(_dense_conv, kernels=(1,)), 75),
    (partial(_dense_conv, kernels=(3,)), 75),
    (partial(_dense_conv, kernels=(5, 5, 7)), 12),
    (_grouped_conv, 45),
    (_few_groups_conv, 18),
    (_first_conv, 18),
    (_last_conv, 10),
    (_dilated_conv, 12),
    (_strip_conv, 10),
    (_audio_conv, 15),
    (_volume_conv, 10),
]
