"""The benchmarks' ONNX files. Some are downloaded as they are; the others are exported from PyTorch, once."""

import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

from huggingface_hub import hf_hub_download

FOLDER = Path(os.environ.get("LANEWISE_MODELS", Path(__file__).parents[1] / ".peers" / "models"))

_DOWNLOADED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


def _own(name: str, repository: str | None = None):
    import safetensors.torch

    from benchmarks import networks

    network = getattr(networks, name)()
    if repository:
        network.load_state_dict(safetensors.torch.load_file(hf_hub_download(repository, "model.safetensors")))
    return network


def _transformers(name: str, source: str | dict, part: str = "", **options):
    """From a repository, or with random weights from what differs from the default configuration."""
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            kind = getattr(transformers, name)
            whole = kind.from_pretrained(source) if isinstance(source, str) else kind(kind.config_class(**source))
            self.model = whole.get_submodule(part)

        def forward(self, x):
            # Without a mask, a language model looks for packed sequences, by an operator that cannot be exported.
            mask = {} if x.is_floating_point() else {"attention_mask": torch.ones_like(x)}
            return self.model(x, **mask, **options)[0]

    return FirstOutput()


_IMAGE = (2, 3, 224, 224)
_ANY_SIZE = {0: "batch", 2: "height", 3: "width"}
_EXPORTED: dict[str, tuple[Callable, tuple[int, ...], dict[int, str]]] = {
    "mobilenetv2": (partial(_own, "MobileNetV2", "timm/mobilenetv2_100.ra_in1k"), _IMAGE, _ANY_SIZE),
    "resnet18": (partial(_own, "ResNet18", "timm/resnet18.a1_in1k"), _IMAGE, _ANY_SIZE),
    "resnet50": (partial(_transformers, "ResNetForImageClassification", "microsoft/resnet-50"), _IMAGE, _ANY_SIZE),
    "unet": (partial(_own, "UNet"), (2, 3, 64, 64), _ANY_SIZE),
    "vgg16": (partial(_own, "VGG16"), _IMAGE, {0: "batch"}),
    "vit": (partial(_transformers, "ViTForImageClassification", "google/vit-base-patch16-224"), _IMAGE, {0: "batch"}),
    "distilgpt2": (
        partial(_transformers, "GPT2LMHeadModel", "distilbert/distilgpt2", use_cache=False),
        (2, 16),
        {0: "batch", 1: "length"},
    ),
    "whisper-encoder": (
        partial(_transformers, "WhisperModel", "openai/whisper-tiny", "encoder"),
        (2, 80, 3000),
        {0: "batch"},
    ),
}
_B0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280, "initializer_range": 0.2}
_LLAMA = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 6, "num_attention_heads": 9}
_EXPORTED |= {
    "convnext": (partial(_transformers, "ConvNextModel", {}), _IMAGE, {0: "batch"}),
    "efficientnet": (partial(_transformers, "EfficientNetModel", _B0), _IMAGE, {0: "batch"}),
    "mobilevit": (
        partial(_transformers, "MobileViTModel", {"initializer_range": 0.08}),
        (2, 3, 256, 256),
        {0: "batch"},
    ),
    "regnet": (partial(_transformers, "RegNetModel", {"depths": [2, 3, 4, 2]}), _IMAGE, {0: "batch"}),
    "segformer": (partial(_transformers, "SegformerForSemanticSegmentation", {}), _IMAGE, {0: "batch"}),
    "swin": (partial(_transformers, "SwinModel", {}), _IMAGE, {0: "batch"}),
    "llama": (
        partial(_transformers, "LlamaModel", _LLAMA | {"num_key_value_heads": 3}, use_cache=False),
        (2, 16),
        {0: "batch", 1: "length"},
    ),
}


def model_file(name: str) -> Path:
    if name in _DOWNLOADED:
        return Path(hf_hub_download(*_DOWNLOADED[name]))
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        _export(*_EXPORTED[name], unfinished := path.with_suffix(".part"))
        unfinished.rename(path)
    return path


def _export(build: Callable, shape: tuple[int, ...], free_axes: dict[int, str], path: Path) -> None:
    import torch

    torch.manual_seed(0)
    example = torch.randint(1000, shape) if len(shape) == 2 else torch.randn(shape)
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": free_axes}}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(build().eval(), (example,), path, opset_version=17, dynamo=False, **names)


if __name__ == "__main__":
    print(*map(model_file, sys.argv[1:]), sep="\n")
