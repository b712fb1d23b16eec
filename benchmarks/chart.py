"""Draws one run's speedups on convolutions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

_KINDS = {
    "conv-3x3": "3×3, stride 1",
    "conv-1x1": "1×1",
    "conv-depthwise": "Depthwise",
    "conv-vgg19": "VGG-19, all layers",
    "conv-resnet50": "ResNet-50, all layers",
}
_TICKS = (0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_BAR, _DOT, _FAINT = "#9ecae1", "#08519c", "#555555"


def draw(records: Sequence[Mapping[str, Any]], path: Path) -> None:
    """`records` are the lines of `--json`."""
    rows = [record for record in records if record["kind"] == "summary" and record["family"] != "all"]
    rows.sort(key=lambda row: (list(_KINDS).index(row["suite"]), "nchw" in row["family"]))
    figure = Figure(figsize=(8, 1.5 + 0.42 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    for place, row in enumerate(rows):
        layers = (record for record in records if record["kind"] == "layer")
        speedups = [r["speedup"] for r in layers if (r["suite"], r["family"]) == (row["suite"], row["family"])]
        mean = row.get("weighted_speedup", row["geometric_mean"])
        axes.barh(place, mean - 1, 0.66, left=1, color=_BAR)
        axes.scatter(speedups, place + np.linspace(-0.2, 0.2, len(speedups)), 7, _DOT, alpha=0.7, linewidths=0)
        axes.text(1.01, place, f"{mean:.2f}×", va="center", weight="bold", transform=axes.get_yaxis_transform())
    labels = [_KINDS[row["suite"]] + ", both on NCHW" * ("nchw" in row["family"]) for row in rows]
    axes.set_yticks(range(len(rows)), labels)
    axes.invert_yaxis()
    axes.axvline(1, color=_FAINT, linewidth=1)
    axes.use_sticky_edges = False
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(FixedLocator(_TICKS))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.minorticks_off()
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)

    heading = next(record for record in records if record["kind"] == "heading")
    machine = "{cpu}, {threads} threads".format_map(heading["machine"])
    figure.suptitle(f"Speed of f32 convolution over that of {heading['peer']} ({machine})", weight="bold", size=11)
    legend = "A dot is a layer. A bar is their geometric mean or, for a network, the ratio of total times.\n"
    figure.supxlabel(legend + "Except on NCHW, oneDNN chooses its own layouts.", color=_FAINT, size=9)
    with matplotlib.rc_context({"svg.hashsalt": "lanewise"}):  # the same figures give the same file
        figure.savefig(path, format=path.suffix[1:] or "svg", metadata={"Date": None})
