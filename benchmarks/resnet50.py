"""The ResNet-50 example against the same model in transformers, on scikit-image's cat."""

import numpy as np
import skimage.data
import torch
import transformers
from PIL import Image

import lanewise as lw
from benchmarks.contest import Contestant, Pace, check, race
from benchmarks.pytorch import PyTorch
from benchmarks.report import Report
from examples.classify import ResNet, download_model, preprocess

_LOGIT_ERROR_BOUND = 1e-4


def run(report: Report, pace: Pace) -> None:
    transformers.logging.disable_progress_bar()
    peer, folder = PyTorch(lw.get_num_threads()), download_model()
    photo = Image.fromarray(skimage.data.chelsea())
    report.heading(peer.name)

    # Each side prepares the photograph itself, so the check covers the example's preprocessing too.
    model, x = ResNet(folder), preprocess(photo, folder)
    processor = transformers.ConvNextImageProcessorPil.from_pretrained(folder)
    pixels = processor(photo, return_tensors="pt").pixel_values.to(memory_format=torch.channels_last)
    peer_model = transformers.ResNetForImageClassification.from_pretrained(folder)
    peer_model.to(memory_format=torch.channels_last)  # its faster layout

    ours = Contestant.returning_result("lanewise", lambda: model(x))
    theirs = Contestant.returning_result(peer.name, lambda: peer_model(pixel_values=pixels).logits.numpy())
    with peer.scope():
        error = check(ours, theirs.result(), _LOGIT_ERROR_BOUND)
        seconds, peer_seconds = race([ours, theirs], pace)
    label = model.labels[np.argmax(ours.result())]
    report.line(
        "model",
        f"{label}; the logits are within {error:.1e} of the largest\n"
        f"lanewise {seconds * 1e3:.1f} ms, peer {peer_seconds * 1e3:.1f} ms, {peer_seconds / seconds:.2f}x",
        label=label,
        error=error,
        seconds=seconds,
        peer_seconds=peer_seconds,
        speedup=peer_seconds / seconds,
    )
