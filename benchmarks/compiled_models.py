"""`torch.compile` with our back end, against eager mode and Inductor with freezing. Images are channels last."""

import copy
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import lanewise as lw
from benchmarks.contest import Contestant, Pace, check, race
from benchmarks.report import Report

_ERROR_BOUNDS = {"inference": 2e-4, "bf16": 0.1, "training": 2e-3}


class Case(NamedTuple):
    model: str
    batch: int
    size: int
    """Tokens, or pixels along each side."""
    work: str = "inference"

    @property
    def family(self) -> str:
        return f"{self.model} {self.work}"

    @property
    def label(self) -> str:
        return f"{self.family} {self.batch}x{self.size}"


def cases(held_out: bool) -> Iterator[Case]:
    side, length = (288, 200) if held_out else (224, 128)
    for batch in (3,) if held_out else (1, 8):
        yield from (Case(model, batch, side) for model in ("resnet18", "resnet50", "mobilenetv2", "mixed"))
        yield from (Case("bert", batch, length), Case("vit", batch, 224), Case("lstm", batch, length))
        yield from (Case("resnet50", batch, side, "bf16"), Case("bert", batch, length, "bf16"))
    batch = 12 if held_out else 8
    yield from (Case(model, batch, side, "training") for model in ("resnet18", "mobilenetv2"))
    yield from (Case("bert", 2, length, "training"), Case("lstm", batch, length, "training"))
    yield Case("resnet50", 1, side, "first-call")


def _build(case: Case) -> tuple[Any, Any]:
    """A model with random weights, and its input."""
    import torch
    import transformers

    from benchmarks import networks

    torch.manual_seed(0)
    torch.set_num_threads(lw.get_num_threads())
    if case.model == "bert":
        config = transformers.BertConfig(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
        return transformers.BertModel(config), torch.randint(1000, 20000, (case.batch, case.size))
    if case.model == "lstm":
        return torch.nn.LSTM(256, 256, 2), torch.randn(case.size, case.batch, 256)
    model = {
        "resnet18": networks.ResNet18,
        "resnet50": lambda: transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000)),
        "mobilenetv2": networks.MobileNetV2,
        "mixed": networks.ResNet18,
        "vit": lambda: transformers.ViTModel(transformers.ViTConfig()),
    }[case.model]()
    if case.model == "mixed":  # an operator that we lack, and that PyTorch runs on all its threads, after each block
        for layer in (model.layer1, model.layer2, model.layer3, model.layer4):
            for block in layer:
                block.register_forward_hook(lambda _, __, y: torch.atan(y))
    x = torch.randn(case.batch, 3, case.size, case.size)
    return model.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)


def _call(case: Case, model: Any, x: Any, backend: str | None) -> Callable[[], Any]:
    import torch
    import torch._inductor.config

    is_training = case.work == "training"
    model = copy.deepcopy(model).train(is_training)
    run = torch.compile(model, backend=backend, dynamic=False) if backend else model
    # The step is too small to matter, so every contestant's weights stay alike.
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-12, momentum=0.9)
    torch._inductor.config.freezing = not is_training

    def forward() -> Any:
        y = run(x)
        return y if isinstance(y, torch.Tensor) else y[0]

    def infer() -> Any:
        with torch.no_grad(), torch.autocast("cpu", enabled=case.work == "bf16"):
            return forward()

    def train() -> Any:
        optimizer.zero_grad()
        y = forward()
        y[..., ::2].square().mean().backward()
        optimizer.step()
        return y

    return train if is_training else infer


def _contestant(case: Case, model: Any, x: Any, backend: str | None) -> Contestant:
    call = _call(case, model, x, backend)
    return Contestant(backend or "eager", call, lambda: call().detach().float().numpy())


def run(chosen: Sequence[Case], report: Report, pace: Pace) -> None:
    import torch

    report.heading(f"PyTorch {torch.__version__}")
    for case in chosen:
        if case.work == "first-call":
            seconds = {name: _first_call(case, name) for name in ("lanewise", "inductor") if pace.rounds}
        else:
            torch.compiler.reset()
            model, x = _build(case)
            peers = [None] if case.model == "lstm" else [None, "inductor"]  # Inductor leaves an LSTM to eager mode
            ours, eager, *others = (_contestant(case, model, x, backend) for backend in ("lanewise", *peers))
            for contestant in (ours, *others):
                check(contestant, eager.result(), _ERROR_BOUNDS[case.work])
            everyone = [ours, eager, *others]
            times = race(everyone, pace) if pace.rounds else []
            seconds = {each.name: taken for each, taken in zip(everyone, times, strict=False)}
        text = ", ".join(
            f"{name} {taken * 1e3:.2f} ms" + f" ({taken / seconds['lanewise']:.2f}x)" * (name != "lanewise")
            for name, taken in seconds.items()
        )
        report.line("model", f"{case.label:32} {text or 'right'}", problem=case.label, seconds=seconds)


def _first_call(case: Case, backend: str) -> float:
    """In a new process, with empty caches."""
    with tempfile.TemporaryDirectory() as folder:
        names = ("LANEWISE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR")
        command = [sys.executable, "-m", __name__, case.model, str(case.batch), str(case.size), backend]
        return float(subprocess.check_output(command, env=os.environ | dict.fromkeys(names, folder)))


if __name__ == "__main__":
    given = Case(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    built = _build(given)
    import torch._inductor.config  # noqa: F401

    start = time.perf_counter()
    _call(given, *built, sys.argv[4])()
    print(time.perf_counter() - start)
