"""Whole ONNX models, against the faster of ONNX Runtime and OpenVINO."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

import lanewise as lw
from benchmarks import model_peers
from benchmarks.contest import Contestant, Pace, check, race
from benchmarks.report import Report

_BATCHES = (1, 8)
_ERROR_BOUNDS = {"f32": 2e-4, "bf16": 5e-2, "int8": 0.2}  # one value that rounds the other way changes all after it


class Case(NamedTuple):
    model: str
    batch: int
    size: int
    """Tokens, or pixels along each side."""
    precision: str = "f32"

    @property
    def family(self) -> str:
        return self.model + " bf16" * (self.precision == "bf16")

    @property
    def label(self) -> str:
        return f"{self.family} {self.batch}x{self.size}"

    def feeds(self) -> model_peers.Feeds:
        rng = np.random.default_rng(0)
        tokens = rng.integers(1000, 20000, (self.batch, self.size))
        if self.model.startswith("minilm"):
            return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": 0 * tokens}
        if self.model == "piper":
            scales = np.array([0, 1, 0], np.float32)  # no noise
            return {"input": tokens % 100 + 10, "input_lengths": np.full(self.batch, self.size), "scales": scales}
        if self.model in ("distilgpt2", "llama"):
            return {"x": tokens}
        shape = (80, self.size) if self.model == "whisper-encoder" else (3, self.size, self.size)
        return {"x": rng.standard_normal((self.batch, *shape), np.float32)}


def cases(held_out: bool) -> Iterator[Case]:
    side, lengths = (288, (24, 100, 200)) if held_out else (224, (16, 64, 128, 256))
    for batch in (3,) if held_out else _BATCHES:
        yield from (Case(model, batch, side) for model in ("resnet18", "resnet50", "mobilenetv2"))
        yield from (Case("vgg16", batch, 224), Case("unet", batch, side + 32), Case("vit", batch, 224))
        yield Case("resnet50", batch, side, "bf16")
        yield from (Case("minilm", batch, length) for length in lengths)
        yield from (Case("minilm-int8", batch, length, "int8") for length in lengths)
        yield from (Case(model, batch, lengths[1]) for model in ("distilgpt2", "llama"))
        yield from (Case(model, batch, 224) for model in ("convnext", "efficientnet", "regnet", "segformer", "swin"))
        yield Case("mobilevit", batch, 256)
    yield from (Case("whisper-encoder", 1, 3000), Case("piper", 1, lengths[1]))


def run(chosen: Sequence[Case], report: Report, pace: Pace) -> None:
    report.heading("the faster of ONNX Runtime and OpenVINO")
    for case in chosen:
        with lw.precision("bf16" if case.precision == "bf16" else "default"):
            _run_case(case, report, pace)


def _run_case(case: Case, report: Report, pace: Pace) -> None:
    from benchmarks.model_files import model_file
    from lanewise.onnx import InferenceSession

    path, feeds, threads = model_file(case.model), case.feeds(), lw.get_num_threads()
    session = InferenceSession(path)
    ours = Contestant.returning_result("lanewise", lambda: session.run(None, feeds)[0])
    peers = [model_peers.onnx_runtime(path, feeds, threads)]
    error = check(ours, expected := peers[0].result(), _ERROR_BOUNDS[case.precision])
    if not pace.rounds:
        return report.line("model", f"{case.label:24} within {error:.1e}", problem=case.label, error=error)
    peers.append(model_peers.openvino(path, feeds, threads, "bf16" if case.precision == "bf16" else "f32"))
    check(peers[1], expected, _ERROR_BOUNDS[case.precision])
    peers = peers[case.precision == "bf16" :]  # ONNX Runtime has no bf16 on x86
    seconds, *others = race([ours, *peers], pace)
    theirs = {peer.name: time for peer, time in zip(peers, others, strict=True)}
    listed = "".join(f"  {name} {time * 1e3:8.2f}" for name, time in theirs.items())
    report.line(
        "model",
        f"{case.label:24} {min(others) / seconds:5.2f}x  within {error:.1e}  ms: lanewise {seconds * 1e3:8.2f}{listed}",
        problem=case.label,
        error=error,
        seconds=seconds,
        peer_seconds=theirs,
        speedup=min(others) / seconds,
    )
