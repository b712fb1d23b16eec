"""Trains a small CNN or an LSTM on scikit-learn's digits, in eager PyTorch and through lanewise, from the same start.

python examples/train_digits.py cnn
torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/train_digits.py lstm
"""

import argparse
import os
import time

import torch
from sklearn.datasets import load_digits
from torch import distributed, nn

BATCH = 64
TRAINING_IMAGES = 22 * BATCH


def cnn() -> nn.Module:
    def block(before: int, after: int) -> list[nn.Module]:
        return [nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(nn.Unflatten(1, (1, 8)), *block(1, 32), *block(32, 64), nn.Flatten(), nn.Linear(256, 10))


class RowReader(nn.Module):
    """Reads an image a row at a time."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 64, batch_first=True), nn.Linear(64, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(images)[0][:, -1])


MODELS = {"cnn": (cnn, 2e-3), "lstm": (RowReader, 1e-2)}


def train(name: str, epochs: int, backend: str | None) -> tuple[list[float], float, float]:
    """Each epoch's mean loss, the accuracy on images that were held out, and the last epoch's seconds."""
    torch.manual_seed(0)
    digits = load_digits()
    images, labels = torch.tensor(digits.images, dtype=torch.float32) / 16, torch.tensor(digits.target)
    training, held_out = torch.randperm(len(images)).tensor_split([TRAINING_IMAGES])
    make, rate = MODELS[name]
    model, rank, ranks = make(), 0, 1
    if distributed.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)
        rank, ranks = distributed.get_rank(), distributed.get_world_size()
    optimizer = torch.optim.Adam(model.parameters(), rate)
    if backend:
        model = torch.compile(model, backend=backend)

    losses = []
    for _ in range(epochs):
        start, total = time.perf_counter(), 0.0
        for batch in training[torch.randperm(TRAINING_IMAGES)].split(BATCH):
            own = batch[rank::ranks]
            loss = nn.functional.cross_entropy(model(images[own]), labels[own])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        losses.append(total * BATCH / TRAINING_IMAGES)
        seconds = time.perf_counter() - start
    with torch.no_grad():
        guesses = model.eval()(images[held_out]).argmax(1)
    return losses, (guesses == labels[held_out]).float().mean().item(), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--epochs", type=int, default=12, choices=range(1, 1000), metavar="N")
    arguments = parser.parse_args()
    if "RANK" in os.environ:
        distributed.init_process_group("gloo")
    eager, ours = (train(arguments.model, arguments.epochs, backend) for backend in (None, "lanewise"))
    if os.environ.get("RANK", "0") == "0":
        print(f"{'':14}{'eager':>10}{'lanewise':>10}")
        for epoch, pair in enumerate(zip(eager[0], ours[0], strict=True), 1):
            print(f"{f'loss {epoch}':14}{pair[0]:10.5f}{pair[1]:10.5f}")
        print(f"{'accuracy':14}{eager[1]:10.2%}{ours[1]:10.2%}")
        print(f"{'ms an epoch':14}{eager[2] * 1e3:10.1f}{ours[2] * 1e3:10.1f}")
    if distributed.is_initialized():
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
