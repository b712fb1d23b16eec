"""The distinct layers of ResNet-50 v1.5 on one 224×224 image."""

from collections import Counter
from collections.abc import Iterator

from lanewise.cli.problem_strings import Entry, Options, parse

_BLOCKS_PER_STAGE = (3, 4, 6, 3)
_EXPANSION = 4


def layers() -> list[Entry]:
    convolutions = [
        parse("conv", f"mb1ic{ic}oc{oc}ih{size}kh{k}sh{stride}ph{k // 2}*{count}")
        for (ic, oc, size, k, stride), count in Counter(_convolutions()).items()
    ]
    return [
        *convolutions,
        parse("pool", "mb1ic64ih112kh3sh2ph1"),
        parse("pool", "mb1ic2048ih7kh7", Options(alg="avg_p")),
        parse("ip", "mb1ic2048oc1000"),
        parse("reorder", "1x3x224x224", Options(stag="nchw", dtag="nhwc")),
    ]


def _convolutions() -> Iterator[tuple[int, int, int, int, int]]:
    """Input channels, output channels, input size, kernel size and stride of each, in order."""
    yield 3, 64, 224, 7, 2
    channels, size = 64, 56
    for stage, blocks in enumerate(_BLOCKS_PER_STAGE):
        width = 64 << stage
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            yield channels, width, size, 1, 1
            yield width, width, size, 3, stride  # v1.5 strides here, where v1 does in the layer before
            yield width, width * _EXPANSION, size // stride, 1, 1
            if not block:
                yield channels, width * _EXPANSION, size, 1, stride
            channels, size = width * _EXPANSION, size // stride
