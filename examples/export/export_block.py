"""Exports a convolution with a fused residual sum and ReLU: python export_block.py TARGET FOLDER"""

import sys

import numpy as np

import lanewise as lw

target, folder = sys.argv[1:]
weight, bias = np.ones((16, 8, 3, 3), np.float32), np.zeros(16, np.float32)
block = lw.Conv(weight, bias, padding=1, post=lambda y, skip: lw.relu(y + skip))
x, skip = np.empty((1, 8, 32, 32), np.float32), np.empty((1, 16, 32, 32), np.float32)
lw.export(block, (x, skip), folder, target=target, name="block")
