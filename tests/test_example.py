"""The ResNet-50 example, run as a user runs it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import skimage.data
from huggingface_hub import snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import ExifTags, Image

EXAMPLE = Path(__file__).parents[1] / "examples" / "classify.py"
CATS = ("tabby", "tiger cat", "Egyptian cat")


def classify(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, EXAMPLE, *arguments], capture_output=True, text=True, timeout=600)


def assert_refused(result: subprocess.CompletedProcess[str], mentioning: str) -> None:
    assert result.returncode == 1
    (message,) = result.stderr.splitlines()
    assert mentioning in message


@pytest.fixture(scope="module")
def weights() -> str:
    try:
        return snapshot_download("microsoft/resnet-50", allow_patterns=["*.json", "model.safetensors"])
    except LocalEntryNotFoundError:
        if os.environ.get("CI"):
            raise
        pytest.skip("the Hugging Face hub cannot be reached")


@pytest.fixture
def cat(tmp_path: Path) -> Path:
    Image.fromarray(skimage.data.chelsea()).save(tmp_path / "cat.png")
    return tmp_path / "cat.png"


@pytest.mark.usefixtures("weights")
def test_the_cat_is_a_cat(cat: Path) -> None:
    result = classify(cat)
    assert result.returncode == 0, result.stderr
    assert any(name in result.stdout.splitlines()[0] for name in CATS), result.stdout


def test_a_sideways_palette_photo_reads_like_its_upright_rgb_copy(cat: Path, weights: str) -> None:
    with Image.open(cat) as photo:
        palette = photo.quantize()
    upright, sideways = cat.with_name("upright.png"), cat.with_name("sideways.png")
    palette.convert("RGB").save(upright)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # turn clockwise to view
    palette.transpose(Image.Transpose.ROTATE_90).save(sideways, exif=exif)

    expected, found = (classify(path, "--weights", weights).stdout for path in (upright, sideways))
    assert "%" in expected
    assert found.splitlines()[:5] == expected.splitlines()[:5]


def test_a_missing_photo_gives_one_line(tmp_path: Path) -> None:
    assert_refused(classify(tmp_path / "absent.jpg"), mentioning="absent.jpg")


def test_a_file_that_is_no_image_gives_one_line() -> None:
    assert_refused(classify(EXAMPLE), mentioning="as a photograph")


def test_a_folder_without_the_model_gives_one_line(cat: Path) -> None:
    assert_refused(classify(cat, "--weights", cat.parent), mentioning="config.json")
