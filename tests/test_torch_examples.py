"""The training example follows eager mode, alone and as two ranks."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

EXAMPLE = Path(__file__).parents[1] / "examples" / "train_digits.py"


def test_the_lstm_learns_as_in_eager_mode():
    torch.compiler.reset()
    train = runpy.run_path(str(EXAMPLE))["train"]
    (expected, expected_accuracy, _), (losses, accuracy, _) = (train("lstm", 4, name) for name in (None, "lanewise"))
    assert losses == pytest.approx(expected, rel=1e-2)
    assert accuracy == pytest.approx(expected_accuracy, abs=0.01)
    assert accuracy > 0.75


def test_the_cnn_learns_as_in_eager_mode_on_two_ranks(tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]
    meeting = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--log-dir", tmp_path]
    command = [*launcher, *meeting, EXAMPLE, "cnn", "--epochs", "2"]
    printed = subprocess.check_output(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, text=True)
    rows = {name: pair for name, *pair in (line.replace("%", "").rsplit(None, 2) for line in printed.splitlines())}
    for name in ("loss 1", "loss 2", "accuracy"):
        expected, found = map(float, rows[name])
        assert found == pytest.approx(expected, rel=1e-2)
    assert found > 90
