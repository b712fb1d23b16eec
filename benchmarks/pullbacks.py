"""Times the pullbacks of `lw.vjp`: the LSTM's against oneDNN's backward primitive, and others against autograd."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import lanewise as lw
from benchmarks.contest import Contestant, Pace, check
from benchmarks.onednn import library
from benchmarks.onednn.recurrent import lstm_gradient_contestant
from benchmarks.report import Report
from benchmarks.scoreboard import Heat, Scoreboard
from lanewise.api.arrays import numpy_dtype
from lanewise.cli.data import Tensor
from lanewise.cli.drivers.driver import image
from lanewise.core.dtypes import DType
from lanewise.core.problems import Types
from lanewise.core.recurrence import Network

_BOUNDS = {32: 1e-4, 16: 4e-2}
# Each pair has the shapes for tuning, and then those held out.
_SEQUENCES = (
    [(50, 256, 256), (50, 512, 512), (100, 128, 128), (80, 40, 320), (35, 650, 650), (60, 300, 200)],
    [(160, 40, 256), (70, 200, 192), (60, 320, 320), (40, 240, 640), (120, 64, 144)],
)
_IMAGES = ([(32, 64, 56, 56), (32, 256, 14, 14)], [(16, 96, 40, 40), (24, 320, 9, 9)])
_TOKENS = ([(8, 128, 768), (4, 512, 1024)], [(6, 197, 384), (16, 77, 640)])
_HEADS = ([(8, 12, 128, 64), (1, 8, 1024, 64)], [(4, 6, 197, 64), (2, 8, 600, 80)])

Shape = tuple[int, ...]


class Case(NamedTuple):
    family: str
    label: str
    ours: Callable[..., Any]
    theirs: Callable[..., Any]  # takes PyTorch, and then the same arguments
    arguments: Sequence[Tensor]
    network: Network | None = None
    repeats: int = 1


def _case(family: str, ours: Callable, theirs: Callable, *arguments: Tensor, network: Network | None = None) -> Case:
    shapes = " ".join("x".join(map(str, each.shape)) for each in arguments[:2])
    return Case(family, f"{family} {shapes}", ours, theirs, arguments, network)


def lstm_cases(held_out: bool) -> Iterator[Case]:
    for batch in (1, 32):
        for steps, features, width in _SEQUENCES[held_out]:
            network = Network("lstm", features, width, width, width)
            names, shapes = zip(*network.parameter_shapes().items(), strict=True)

            def theirs(torch: Any, x: Any, *weights: Any) -> Any:
                zeros = x.new_zeros(1, x.shape[1], weights[1].shape[1])
                return torch.lstm(x, (zeros, zeros), weights, True, 1, 0.0, True, False, False)[0]

            yield _case(
                f"lstm batch {batch}",
                lambda x, *weights, names=names: lw.lstm(x, dict(zip(names, weights, strict=True)))[0],
                theirs,
                Tensor((steps, batch, features)),
                *(Tensor(shape, spread=0.6 / width**0.5) for shape in shapes),
                network=network,
            )


def _named(family: str, name: str, *arguments: Tensor, **options: Any) -> Case:
    """For a function that PyTorch spells as we do."""
    return _case(
        family,
        lambda *arrays: getattr(lw, name)(*arrays, **options),
        lambda torch, *tensors: getattr(torch.nn.functional, name)(*tensors, **options),
        *arguments,
    )


def _image_cases(shape: Shape, layout: str) -> Iterator[Case]:
    x, vector = image(shape, layout), Tensor(shape[1:2])
    yield _case(
        f"batch_norm {layout}",
        lambda x, *affine: lw.batch_norm(x, None, None, *affine, training=True),
        lambda torch, x, *affine: torch.nn.functional.batch_norm(x, None, None, *affine, training=True),
        *(x, vector, vector),
    )
    yield _case(
        f"group_norm {layout}",
        lambda x, *affine: lw.group_norm(x, 32, *affine),
        lambda torch, x, *affine: torch.nn.functional.group_norm(x, 32, *affine),
        *(x, vector, vector),
    )
    for name, size, options in (("max_pool", 3, {"stride": 2, "padding": 1}), ("avg_pool", 2, {"stride": 2})):
        yield _case(
            f"{name} {layout}",
            lambda x, name=name, size=size, options=options: getattr(lw, name)(x, size, **options),
            lambda t, x, name=name, size=size, options=options: getattr(t.nn.functional, f"{name}2d")(
                x, size, **options
            ),
            x,
        )


def _token_cases(shape: Shape) -> Iterator[Case]:
    x, width = Tensor(shape), shape[-1]
    vector = Tensor((width,))
    yield _case(
        "layer_norm", lw.layer_norm, lambda t, x, *affine: t.layer_norm(x, (width,), *affine), x, vector, vector
    )
    yield _case("softmax", lw.softmax, lambda _, x: x.softmax(-1), x)
    yield _named("linear", "linear", x, Tensor((2 * width, width), spread=width**-0.5), Tensor((2 * width,)))
    yield from (_named(name, name, x) for name in ("relu", "gelu", "silu", "tanh"))


def _attention_case(shape: Shape, is_causal: bool) -> Case:
    return _case(
        f"attention{' causal' * is_causal}",
        lambda *qkv: lw.attention(*qkv, is_causal=is_causal),
        lambda torch, *qkv: torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=is_causal),
        *[Tensor(shape)] * 3,
    )


def autograd_cases(held_out: bool) -> Iterator[Case]:
    for shape in _IMAGES[held_out]:
        for layout in ("nchw", "nhwc"):
            yield from _image_cases(shape, layout)
    for shape in _TOKENS[held_out]:
        yield from _token_cases(shape)
    yield from (_attention_case(shape, is_causal) for shape in _HEADS[held_out] for is_causal in (False, True))


def _joined(gradients: Sequence[Any], scales: Sequence[float]) -> np.ndarray:
    """In one row, and each against its own largest value, so that a small one is checked too."""
    arrays = (each if isinstance(each, np.ndarray) else each.double().numpy() for each in gradients)
    return np.concatenate([each.astype(np.float64).ravel() / scale for each, scale in zip(arrays, scales, strict=True)])


def _autograd(case: Case, arrays: Sequence[np.ndarray], dy: np.ndarray) -> Callable[[], Sequence[Any]]:
    from benchmarks.pytorch import sharing, torch  # takes seconds to import

    inputs, cotangent = [sharing(array).requires_grad_() for array in arrays], sharing(dy)
    y = case.theirs(torch, *inputs)
    return lambda: torch.autograd.grad(y, inputs, cotangent, retain_graph=True)


def _heat(case: Case, dtype: DType) -> Heat:
    random = np.random.default_rng(0)
    arrays = [each._replace(dtype=dtype).random(random) for each in case.arguments]
    y, pullback = lw.vjp(case.ours, *arrays)
    dy = np.empty_like(y)
    dy[...] = random.standard_normal(y.shape, np.float32).astype(numpy_dtype(dtype))
    exact = _autograd(case, [array.astype(np.float64) for array in arrays], dy.astype(np.float64))()
    scales = [float(each.abs().max()) for each in exact]

    def checked(name: str, call: Callable[[], Any], result: Callable[[], Any]) -> Contestant:
        contestant = Contestant(name, call, lambda: _joined(result(), scales))
        check(contestant, _joined(exact, scales), _BOUNDS[dtype.bits])
        return contestant

    if case.network:
        theirs = checked(*lstm_gradient_contestant(case.network, arrays[0], arrays[1:], dy)[:3])
    else:
        theirs = checked("autograd", *[_autograd(case, arrays, dy)] * 2)
    return Heat(checked("lanewise", *[lambda: pullback(dy)] * 2), [theirs], None)


def run(cases: Sequence[Case], report: Report, pace: Pace, dtype: str) -> None:
    from benchmarks.pytorch import PyTorch

    threads, source = lw.get_num_threads(), Types.read(dtype, False, None).source
    autograd = PyTorch(threads)
    report.heading(library.start(threads, None) if cases[0].network else autograd.name)
    Scoreboard(report, pace).run(cases, lambda case: _heat(case, source))
