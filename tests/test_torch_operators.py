"""PyTorch's operators through the back end, forwards and backwards, against eager mode."""

import math

import pytest
import torch
from support.torch_models import assert_alike, check, check_training, compiled, operators_run_by_pytorch
from torch import nn
from torch.nn import functional


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Applying(nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


def check_ours(function, *arguments):
    check(function, *arguments)
    with torch.no_grad():
        (fast := compiled(function))(*arguments)
        assert not operators_run_by_pytorch(lambda: fast(*arguments))


def test_special_values():
    x = torch.tensor([0.0, -0.0, 1.5, -2.5, 1e-40, 100, -100, math.inf, -math.inf, math.nan])
    check_ours(
        lambda x, y: [
            *(x.sign(), x.relu(), x.round(), x.rsqrt(), x**0.5, x**3, 2**x, x.clamp(1, -1), x.clamp(max=y)),
            *(x.maximum(y), x.isnan(), (x >= y) & ~(x == 0), functional.threshold(x, 1, 7), functional.elu(x, 2)),
            *(x.masked_fill(y > 0, -math.inf), torch.sub(x, y, alpha=3), 1 - x, x.amax(), x[:7].softmax(0)),
        ],
        x,
        x.flip(0),
    )


def test_type_promotion():
    narrow = torch.tensor([0.1, 1.0, 256.0, -3.0]).bfloat16()
    check(
        lambda b, h, i, t, d: [
            *(b == 0.1, b < d, b * d, b + h, b * i, i / 3, i * 0.5, t * h, t + t, i + 1, i.sum(), t.sum(), h.int()),
            *(i.exp(), torch.where(t, b, 0.3), torch.cat([b, h]), b.sum(dtype=torch.float64), b.double() + d, i > 2),
        ],
        *(
            narrow,
            narrow.half(),
            torch.tensor([2**62, -1, 3, 70]),
            narrow > 0.5,
            torch.tensor(0.1, dtype=torch.float64),
        ),
    )


def test_views_and_copies():
    check_ours(
        lambda x, i: [
            each + 1
            for each in (
                *(x[1:, ::2, -1], x.permute(2, 0, 1).reshape(5, -1), x[:, None].squeeze((0, 1)), *x.split(3, -1)),
                *(x.roll((1, -7), (0, 2)), x.repeat(2, 1, 2, 1), x.flip(0, 2), torch.stack([x, x], -1), x[:, i]),
                *(functional.pad(x, (2, -1, 0, 1), value=3), x.index_select(2, i), x.slice_scatter(x[:, :2], 1, 1, 3)),
                *(functional.pad(x, (2, 0, 1, 3), mode) for mode in ("reflect", "replicate")),
            )
        ],
        torch.randn(5, 4, 3).permute(2, 1, 0),
        torch.tensor([3, 0, 3]),
    )


def test_reductions_and_products():
    check_ours(
        lambda x, w: [
            *(x.sum((0, -1)), x.mean(1, True), x.var(1), x.std((0, 1), correction=0), x.norm(3, 2), x.max(1)[0]),
            *(x @ w, torch.addmm(w[0], x[0], w, beta=0.5, alpha=2), x[0] @ w[:, 0], torch.baddbmm(x[..., :1], x, x.mT)),
        ],
        torch.randn(3, 4, 5),
        torch.randn(6, 5).t(),
    )


def test_resizing_picks_pytorchs_pixels():
    def function(x):
        return [
            functional.interpolate(x, **options)
            for options in (
                {"scale_factor": 2},
                {"size": (26, 82)},
                {"scale_factor": 1.1},
                {"size": (5, 41), "mode": "nearest-exact"},
                {"scale_factor": 1.7, "mode": "bilinear"},
                {"size": (9, 4), "mode": "bilinear", "align_corners": True},
            )
        ]

    check_training(Applying(function), torch.randn(1, 2, 10, 2), dynamic=True)


def convolutional():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8, momentum=0.3),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.ConvTranspose2d(8, 6, 2, 2, groups=2),
        nn.GroupNorm(2, 6),
        nn.SiLU(),
        nn.AvgPool2d(2, padding=1, count_include_pad=False),
        nn.AdaptiveAvgPool2d((3, 2)),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(36, 5),
        nn.LogSoftmax(1),
    )


def test_a_convolutional_network_trains_on_our_kernels():
    x = torch.randn(4, 3, 10, 9)
    fast = check_training(convolutional(), x)
    theirs = operators_run_by_pytorch(lambda: fast(x.requires_grad_()).backward(torch.ones(4, 5)))
    assert not [name for name in theirs if any(word in name for word in ("conv", "norm", "pool", "mm", "softmax"))]


def test_fine_tuning_in_channels_last_runs_on_our_kernels():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8).eval(), nn.ReLU6(inplace=True), nn.Dropout(), nn.AdaptiveAvgPool2d(1)
    x = torch.randn(2, 6, 5, 3).permute(0, 3, 1, 2) * 9
    fast = check_training(nn.Sequential(*layers), x)
    theirs = operators_run_by_pytorch(lambda: fast(x.requires_grad_()).backward(torch.ones(2, 8, 1, 1)))
    assert not [name for name in theirs if any(word in name for word in ("conv", "norm", "mean", "tanh", "scatter"))]


def test_a_saved_tensor_reaches_pytorchs_operators_in_the_layout_that_they_expect():
    def function(convolve, x):
        y = convolve(x)
        return y.relu().view(2, -1).cumprod(1), y.as_strided((3, 3), (5, 2)).atan(), convolve(y.atan()).atan()

    check_training(Applying(function, nn.Conv2d(8, 8, 3)), torch.randn(2, 8, 5, 5))


def test_a_transformer_trains_with_dynamic_shapes_and_infers():
    layer = nn.TransformerEncoderLayer(16, 2, 24, 0.0, "gelu", batch_first=True)
    model = Applying(
        lambda embed, layer, tokens: layer(embed(tokens), src_key_padding_mask=tokens == 0),
        nn.Embedding(9, 16, 0),
        layer,
    )
    tokens = torch.tensor([[1, 4, 4, 8, 0], [2, 3, 0, 0, 0], [5, 6, 7, 1, 1]])
    check_training(model, tokens, dynamic=True)
    check(model.eval(), tokens)


def test_training_under_autocast():
    model = nn.Sequential(nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(6, 8), nn.LayerNorm(8))
    model[0].bias = None  # whose gradient would be rounding errors alone
    check_training(model, torch.randn(5, 4, 8), bound=4e-2, scope=lambda: torch.autocast("cpu"))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(5, 6, 2, batch_first=True, bidirectional=True),
        lambda: nn.LSTM(5, 6, proj_size=3, bias=False),
        lambda: nn.GRU(5, 6, 2, dropout=0.5),
        lambda: nn.RNN(5, 6, nonlinearity="relu"),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_recurrent_networks_run_on_our_kernels(make):
    model, x = make(), torch.randn(3, 2, 5)
    fast = check_training(model, x)
    theirs = operators_run_by_pytorch(lambda: fast(x.requires_grad_())[0].sum().backward())
    assert not [name for name in theirs if any(word in name for word in ("rnn", "mm", "tanh", "lanewise"))]
    check_ours(model.eval(), x.detach())


def test_one_graph_trains_a_recurrent_network_on_every_length():
    model = nn.LSTM(5, 6)
    fast = check_training(model, torch.randn(3, 2, 5), dynamic=True)
    with torch.compiler.set_stance("fail_on_recompile"):
        x = torch.randn(7, 4, 5, requires_grad=True)
        assert_alike(*(torch.autograd.grad(run(x)[0].square().sum(), x) for run in (fast, model)))


def test_a_packed_sequence_gives_eager_modes_result():
    model = nn.LSTM(5, 6)

    def function(x):
        packed = nn.utils.rnn.pack_padded_sequence(x, [3, 1])
        return nn.utils.rnn.pad_packed_sequence(model(packed)[0])[0] + 1

    x = torch.randn(3, 2, 5)
    torch.testing.assert_close(compiled(function, fullgraph=False)(x), function(x))
