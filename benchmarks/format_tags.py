"""Compares our buffer with oneDNN's for each of its format tags."""

import re

import numpy as np

import lanewise as lw
from benchmarks.contest import WrongResultError
from benchmarks.onednn import library
from benchmarks.onednn.objects import Memory, tag_codes, tagged_layout
from benchmarks.report import Report
from lanewise.core.layout import parse_layout


def run(report: Report, pattern: re.Pattern[str]) -> None:
    report.heading(library.start(lw.get_num_threads(), None))
    tags = list(filter(pattern.search, tag_codes()))
    different = [tag for tag in tags if not _agrees(tag)]
    for tag in different:
        report.failure(tag, WrongResultError("the buffers differ"))
    same = len(tags) - len(different)
    report.line("summary", f"{same} of {len(tags)} tags give the same buffer", tags=len(tags), same=same)


def _agrees(tag: str) -> bool:
    """On a shape with a whole block and a tail along each blocked axis."""
    layout = parse_layout(tag, sum(map(str.isalpha, tag)) - len(re.findall("[0-9]+", tag)))
    blocks = map(layout.block_size, range(len(layout.order)))
    shape = [2 if block == 1 else block + 3 for block in blocks]
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    theirs = Memory.allocate(tagged_layout(shape, tag))
    Memory.over(x).copy_to(theirs)
    ours = lw.reorder(x, layout=tag)
    return np.array_equal(ours.data if layout.blocks else ours.ravel("K"), theirs.buffer)
