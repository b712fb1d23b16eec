"""Exports an ImageNet classifier for RISC-V, links it into a C program, and names a photograph under qemu.

The model's input must be named x, and its output y. Needs qemu-riscv64, and the onnx, cross and examples extras.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import skimage.data
from classify import download_model, open_photo, preprocess
from PIL import Image

PROGRAM = Path(__file__).resolve().parent / "export" / "classify.c"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path)
parser.add_argument("photo", type=Path, nargs="?", help="default: scikit-image's cat")
arguments = parser.parse_args()

photo = open_photo(arguments.photo) if arguments.photo else Image.fromarray(skimage.data.chelsea())
imagenet = download_model(["*.json"])
labels = json.loads((imagenet / "config.json").read_text())["id2label"]

with tempfile.TemporaryDirectory() as folder:

    def run(command: str, *more: Path) -> None:
        words = [sys.executable if word == "python" else word for word in command.split()]
        if status := subprocess.call([*words, *more], cwd=folder):
            sys.exit(status)

    preprocess(photo, imagenet).tofile(Path(folder, "pixels"))
    Path(folder, "labels").write_text("".join(f"{labels[str(n)]}\n" for n in range(len(labels))))
    run("python -m lanewise export --shape 1x3x224x224 --target rvv256 -o .", arguments.model.resolve())
    run("python -m ziglang cc -target riscv64-linux-musl -O2 -I . -pthread -o classify model.o", PROGRAM)
    run("qemu-riscv64 -cpu rv64,v=true,vlen=256,vext_spec=v1.0 ./classify model.weights pixels labels")
