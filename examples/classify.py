"""Name what a photograph shows, with ResNet-50 running on lanewise layers.

Needs the `examples` extra. The first run downloads microsoft/resnet-50 (100 MB).
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import constants, snapshot_download
from PIL import Image, ImageOps
from safetensors import SafetensorError
from safetensors.numpy import load_file

import lanewise as lw

MODEL = "microsoft/resnet-50"
MODEL_FILES = ["config.json", "preprocessor_config.json", "model.safetensors"]
BATCH_NORM_EPSILON = 1e-5

Weights = dict[str, np.ndarray]


def conv_and_norm(weights: Weights, name: str, stride: int = 1, post: Callable | None = lw.relu) -> lw.Conv:
    """One layer for a convolution, the batch norm after it and the activation after that."""
    kernel = weights[f"{name}.convolution.weight"]
    gain, shift, mean, variance = (
        weights[f"{name}.normalization.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
    )
    scale = gain / np.sqrt(variance + BATCH_NORM_EPSILON)
    weight, bias = kernel * scale[:, None, None, None], shift - mean * scale
    return lw.Conv(weight, bias, stride=stride, padding=kernel.shape[-1] // 2, post=post)


class Bottleneck:
    def __init__(self, weights: Weights, name: str, stride: int) -> None:
        self.narrow = conv_and_norm(weights, f"{name}.layer.0")
        self.spatial = conv_and_norm(weights, f"{name}.layer.1", stride)
        # The residual sum and its ReLU happen in registers, before the result is first stored.
        self.widen = conv_and_norm(weights, f"{name}.layer.2", post=lambda y, skip: lw.relu(y + skip))
        self.shortcut = None
        if f"{name}.shortcut.convolution.weight" in weights:
            self.shortcut = conv_and_norm(weights, f"{name}.shortcut", stride, post=None)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        skip = x if self.shortcut is None else self.shortcut(x)
        return self.widen(self.spatial(self.narrow(x)), skip)


class ResNet:
    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_text())
        weights = load_file(folder / "model.safetensors")
        self.labels = {int(index): label for index, label in config["id2label"].items()}
        self.features = [
            conv_and_norm(weights, "resnet.embedder.embedder", stride=2),
            lw.MaxPool(3, stride=2, padding=1),
        ]
        for stage, depth in enumerate(config["depths"]):
            for block in range(depth):
                name = f"resnet.encoder.stages.{stage}.layers.{block}"
                self.features.append(Bottleneck(weights, name, stride=2 if stage > 0 and block == 0 else 1))
        self.classifier = lw.Linear(weights["classifier.1.weight"], weights["classifier.1.bias"])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        for layer in self.features:
            x = layer(x)
        return self.classifier(lw.adaptive_avg_pool(x, 1)[:, :, 0, 0])


def open_photo(path: Path) -> Image.Image:
    """The photograph upright and in RGB, with white behind anything transparent."""
    with Image.open(path) as stored:
        photo = ImageOps.exif_transpose(stored)
    if photo.mode.startswith("I;16"):  # Pillow would clip 16-bit grey at 255
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA")).convert("RGB")


def preprocess(photo: Image.Image, folder: Path) -> np.ndarray:
    """Resize, crop and normalise as in the model's training."""
    recipe = json.loads((folder / "preprocessor_config.json").read_text())
    crop = recipe["size"]
    width, height = (int(crop / recipe["crop_pct"]) * side // min(photo.size) for side in photo.size)
    left, top = (width - crop) // 2, (height - crop) // 2
    square = photo.resize((width, height), recipe["resample"]).crop((left, top, left + crop, top + crop))
    pixels = (np.asarray(square) / 255 - recipe["image_mean"]) / recipe["image_std"]
    # Only the axes move. lanewise sees channels-last in the strides, and every layer keeps it.
    return pixels.astype(np.float32)[None].transpose(0, 3, 1, 2)


def download_model(files: Sequence[str] = MODEL_FILES) -> Path:
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 3600)  # what mirrors advise overflows poll()
    return Path(snapshot_download(MODEL, allow_patterns=list(files)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--weights", type=Path, metavar="FOLDER", help=f"holds {', '.join(MODEL_FILES)}")
    arguments = parser.parse_args()
    try:
        photo = open_photo(arguments.photo)
    except (OSError, Image.DecompressionBombError) as error:
        sys.exit(f"Cannot read {arguments.photo} as a photograph: {getattr(error, 'strerror', '') or error}")
    try:
        folder = arguments.weights or download_model()
        model, x = ResNet(folder), preprocess(photo, folder)
    except (OSError, SafetensorError) as error:
        sys.exit(f"Cannot load {MODEL}: {str(error).splitlines()[0]}")

    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        logits = model(x)[0]
        seconds.append(time.perf_counter() - start)

    odds = np.exp(logits - logits.max())
    for index in np.argsort(-logits)[:5]:
        print(f"{odds[index] / odds.sum():6.1%}  {model.labels[index]}")
    print(
        f"\n{min(seconds) * 1e3:.1f} ms a photograph (threads: {lw.get_num_threads()}); "
        f"the first run, which compiles or loads the kernels, took {seconds[0] * 1e3:.0f} ms"
    )


if __name__ == "__main__":
    main()
