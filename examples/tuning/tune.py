"""Tune a small network on scikit-learn's digits, stopping weak trials early.

    python tune.py [--scheduler slurm]

Kill it at any point and run it again: it goes on where it was.
"""

import argparse
from typing import Any

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from corral import search

EPOCHS = 27
SPACE = {
    "lr": search.loguniform(1e-4, 1),
    "width": search.qloguniform(16, 256, 8),
    "dropout": search.uniform(0, 0.5),
    "activation": search.choice(nn.ReLU, nn.Tanh, nn.GELU),
    "optimizer": search.choice(
        {"_name": "adam"}, {"_name": "sgd", "momentum": search.uniform(0, 0.99)}
    ),
}
# A worker runs one trial after another, so it fills this once.
DATA: list[torch.Tensor] = []


def objective(params: dict[str, Any]) -> float:
    if not DATA:
        images, labels = load_digits(return_X_y=True)
        parts = train_test_split(images.astype("float32") / 16, labels, random_state=0)
        DATA.extend(map(torch.from_numpy, parts))
    x, x_valid, y, y_valid = DATA

    torch.manual_seed(0)
    width, activation, dropout = params["width"], params["activation"], params["dropout"]
    model = nn.Sequential(
        nn.Linear(64, width), activation(), nn.Dropout(dropout), nn.Linear(width, 10)
    )
    optimizer: torch.optim.Optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    if params["optimizer"]["_name"] == "sgd":
        optimizer = torch.optim.SGD(
            model.parameters(), params["lr"], params["optimizer"]["momentum"]
        )

    for _ in range(EPOCHS):
        model.train()
        for batch in torch.split(torch.randperm(len(x)), 64):
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(model(x[batch]), y[batch]))
            optimizer.step()
        model.eval()
        accuracy: float = (model(x_valid).argmax(dim=1) == y_valid).float().mean().item()
        search.report_intermediate_result(accuracy)
    return accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description="Tune a network on digits.")
    parser.add_argument("--scheduler", default="local")
    parser.add_argument("--trials", type=int, default=60)
    args = parser.parse_args()
    experiment = search.run(
        objective,
        SPACE,
        mode="max",
        max_trials=args.trials,
        concurrency=2,
        early_stopping="asha:grace=3",
        scheduler=args.scheduler,
        seed=0,
        name="digits",
        resume=True,
    )
    print(f"validation accuracy: {experiment.best.score:.1%} with {experiment.best.params}")


if __name__ == "__main__":
    main()
