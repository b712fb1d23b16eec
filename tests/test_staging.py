"""Inputs that a task first rearranges in its own memory."""

import pytest
from support.arrays import dense
from support.calls import check
from support.cases import conv


@pytest.mark.parametrize("stride", [1, 2, 3, 4, 5])
def test_a_strided_pointwise_convolution_reads_only_its_pixels(target, stride):
    check(conv(dense(2, 21, 7, 71), 37, 1, 1, stride=stride))


@pytest.mark.parametrize("steps", [(1, 1, 1, 1), (1, 1, 2, 1), (1, 1, 1, 3)])
def test_the_stride_of_a_padded_axis_of_size_one_means_nothing(target, steps):
    check(conv(dense(1, 21, 9, 1, steps=steps), 37, 1, 3, stride=(2, 1), padding=(0, 1)))
