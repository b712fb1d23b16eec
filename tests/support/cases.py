"""Fixed calls that between them reach every kernel form. Each is named for the form that it aims at.

Most have work for several threads, and sizes that leave a tail on every vector length.
"""

import numpy as np

from support.arrays import channels_last, column_major, dense
from support.calls import call


def conv(x, out_channels, *kernel, groups=1, weight=dense, **options):
    weight = weight(out_channels, x.shape[1] // groups, *kernel)
    return call("conv", x, weight, dense(out_channels), groups=groups, **options)


def linear(rows, depth, columns, **options):
    return call("linear", dense(rows, depth), dense(columns, depth), dense(columns), **options)


def _in_both_layouts(name, function, shape, **options):
    return {
        f"{name}, channels first": call(function, dense(*shape), **options),
        f"{name}, channels last": call(function, channels_last(*shape), **options),
    }


_CONVOLUTIONS = {
    "packed weights": conv(
        channels_last(2, 19, 13, 14), 70, 3, 3, padding=1, as_layer=True, skip=channels_last(2, 70, 13, 14)
    ),
    "transposed weights": conv(channels_last(1, 21, 17, 18), 37, 3, 3, stride=2, padding=1),
    "weights transposed by tap": conv(channels_last(1, 21, 12, 13), 37, 3, 3, weight=channels_last),
    "weights copied": conv(
        channels_last(1, 40, 12, 13), 37, 3, 3, weight=lambda *shape: dense(*shape, order=(2, 3, 1, 0))
    ),
    "transposed result": conv(dense(2, 19, 13, 14), 37, 3, 3, padding=1, skip=dense(2, 37, 13, 14)),
    "deep": conv(channels_last(1, 300, 6, 7), 37, 3, 3, padding=1, as_layer=True),
    "deep with a transposed result": conv(dense(1, 300, 6, 7), 37, 3, 3, padding=2, dilation=2),
    "window too wide to stay in cache": conv(dense(1, 16, 33_400), 19, 2, dilation=33_000),
    "first layer": conv(channels_last(1, 3, 37, 38), 64, 7, 7, stride=2, padding=3, as_layer=True),
    "1x1 channels first": conv(dense(2, 37, 15, 17), 21, 1, 1, as_layer=True, skip=dense(2, 21, 15, 17)),
    "1x1 channels last": conv(channels_last(2, 37, 15, 17), 70, 1, 1, stride=2, as_layer=True),
    "groups in 3-D": conv(channels_last(1, 10, 5, 6, 7), 38, 3, 2, 3, groups=2, padding="same"),
    "few outputs": conv(channels_last(1, 70, 13, 14), 2, 3, 3, padding=1, as_layer=True),
    "window as large as the image": conv(dense(9, 12, 18, 19), 3, 18, 19),
    "very long kernel": conv(dense(2, 1, 20_003), 19, 20_000),
    "long padded kernel": conv(channels_last(1, 21, 90), 37, 41, padding="same", as_layer=True),
    "long padded kernel, channels first": conv(dense(1, 70, 2, 50), 19, 3, 21, padding="same"),
    "depthwise over channels": conv(channels_last(2, 70, 19, 21), 70, 3, 3, groups=70, padding=1),
    "depthwise over channels, wide kernel": conv(
        channels_last(1, 37, 200), 37, 15, groups=37, padding=7, as_layer=True
    ),
    "depthwise over the width": conv(dense(2, 9, 29, 53), 9, 3, 3, groups=9, padding=1, skip=dense(9, 1, 1)),
    "depthwise over the width, strided": conv(dense(2, 9, 39, 75), 9, 5, 5, groups=9, stride=2, padding=2),
    "depthwise in 1-D": conv(dense(2, 5, 3001), 5, 9, groups=5, dilation=2, padding=((16, 0),)),
    "channel multiplier": conv(channels_last(1, 19, 19, 21), 38, 3, 3, groups=19, padding=1),
    "small groups": conv(channels_last(1, 38, 19, 21), 38, 3, 3, groups=19, padding=1, as_layer=True),
    "few channels over the width": conv(dense(1, 3, 45, 61), 2, 3, 3, padding=1),
    "staged weights, operand and result": conv(
        channels_last(1, 19, 13, 14),
        37,
        3,
        3,
        weight=column_major,
        skip=column_major(1, 37, 11, 12),
        out=dense(1, 37, 11, 12, steps=(1, 1, -1, 2)),
    ),
    "staged input": conv(channels_last(1, 37, 29, 31, steps=(1, 2, 1, 1)), 37, 3, 3, groups=37),
}

_PRODUCTS = {
    "packed weights": linear(75, 130, 150, as_layer=True, skip=dense(75, 150)),
    "transposed weights": linear(75, 130, 150),
    "deep": linear(30, 2900, 70, as_layer=True),
    "one row, packed": linear(1, 700, 530, as_layer=True),
    "dot tiles": linear(3, 701, 210),
    "wide dot tiles": linear(5, 20_001, 3),
    "matrix times vector": call("matmul", dense(301, 531), dense(531)),
    "column-major matrix times vector": call("matmul", column_major(301, 531), dense(531)),
    "in place": call("matmul", dense(5, 7, 45), dense(5, 45, 192)),
    "in place with a tail": call("matmul", dense(9, 7, 45), dense(9, 45, 83)),
    "copied": call("matmul", column_major(75, 130), dense(130, 150)),
    "depth outside": call("matmul", dense(2, 1030), dense(1030, 1088)),
    "depth outside, several tiles": call("matmul", dense(13, 1030), dense(1030, 1043)),
    "broadcast batch": call("matmul", dense(3, 1, 20, 33), dense(4, 33, 50), skip=dense(20, 1)),
    "staged factor and result": call("matmul", dense(70, 90), dense(90, 110, steps=(2, -1)), out=column_major(70, 110)),
}

_POOLS = {
    **_in_both_layouts("max", "max_pool", (2, 21, 39, 75), kernel_size=3, stride=2, padding=1),
    **_in_both_layouts("max, disjoint", "max_pool", (2, 37, 39, 75), kernel_size=2, ceil_mode=True),
    **_in_both_layouts("max in 1-D", "max_pool", (1, 21, 4001), kernel_size=5, stride=6, dilation=2),
    **_in_both_layouts(
        "mean", "avg_pool", (2, 21, 19, 37), kernel_size=3, stride=1, padding=1, count_include_pad=False
    ),
    **_in_both_layouts("mean in 3-D", "avg_pool", (1, 21, 7, 9, 37), kernel_size=3, stride=2, padding=1),
    **_in_both_layouts("wide mean", "avg_pool", (1, 5, 21, 53), kernel_size=17, stride=1, padding=2),
    **_in_both_layouts("global max", "max_pool", (24, 301, 7, 7), kernel_size=7),
    **_in_both_layouts("global mean", "adaptive_avg_pool", (24, 301, 7, 7), output_size=1),
    **_in_both_layouts("wide global mean", "adaptive_avg_pool", (3, 37, 33, 35), output_size=1),
    **_in_both_layouts("adaptive", "adaptive_avg_pool", (4, 37, 33, 39), output_size=(5, 7)),
    **_in_both_layouts("larger than the caches", "max_pool", (1, 17, 500, 500), kernel_size=3, stride=2),
    "following cache lines": call("max_pool", channels_last(2, 64, 39, 41), kernel_size=3, stride=2),
    "staged input": call("max_pool", dense(2, 9, 39, 75, steps=(1, 1, 1, -1)), kernel_size=2, as_layer=True),
}

_REORDERS = {
    "rows": call("reorder", dense(3, 37, 29, 31), skip=dense(37, 1, 1)),
    "shuffled rows": call("reorder", dense(301, 331, steps=(1, 2))),
    "gathered rows": call("reorder", dense(301, 331, steps=(1, -1)), out=dense(301, 331, steps=(1, 5))),
    "transpose": call("reorder", dense(3, 37, 29, 31), layout="nhwc"),
    "transpose of 2 bytes": call("reorder", channels_last(3, 37, 29, 31, dtype=np.float16), layout="nchw"),
    "transpose of 8 bytes": call("reorder", dense(301, 331, dtype=np.float64), layout="ba"),
    "interleave": call("reorder", dense(2, 3, 111, 113), layout="nhwc"),
    "split": call("reorder", channels_last(2, 3, 111, 113), layout="nchw"),
    "split of 1 byte": call("reorder", channels_last(2, 3, 111, 113, dtype=np.int8), layout="nchw"),
}

_FAMILIES = {"conv": _CONVOLUTIONS, "product": _PRODUCTS, "pool": _POOLS, "reorder": _REORDERS}
CASES = {f"{family}: {name}": case for family, cases in _FAMILIES.items() for name, case in cases.items()}
PRODUCTS = [name for name in CASES if name.startswith(("conv", "product"))]
POOLS = [name for name in CASES if name.startswith("pool")]
