"""Search small CNNs on scikit-learn's digits, and export the best as plain PyTorch.

    python find.py [--engine py|base|cgo] [--scheduler slurm]

Each candidate gets the same score under all three engines.
"""

import argparse
import functools

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.utils.data import TensorDataset

from corral import nas


class SmallCNN(nas.ModelSpace):
    def __init__(self) -> None:
        super().__init__()
        width = nas.choice("width", [8, 16])
        self.stem = nas.MutableConv2d(1, width, 3, padding=1)

        def block(index: int) -> nn.Module:
            kernel = nas.choice(f"kernel{index}", [1, 3])
            convolution = nas.MutableConv2d(width, width, kernel, padding=kernel // 2)
            normed = nn.Sequential(convolution, nas.MutableBatchNorm2d(width), nn.ReLU())
            return nas.LayerChoice(
                {"conv": normed, "pool": nn.MaxPool2d(3, 1, 1)}, label=f"op{index}"
            )

        self.blocks = nas.Repeat(block, (1, 3), label="depth")
        self.dropout = nas.MutableDropout(nas.choice("dropout", [0.1, 0.3]))
        self.head = nas.MutableLinear(width * 16, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.blocks(torch.relu(self.stem(images)))
        pooled = nn.functional.avg_pool2d(features, 2).flatten(1)
        logits: torch.Tensor = self.head(self.dropout(pooled))
        return logits


def digits(valid: bool) -> TensorDataset:
    images, labels = load_digits(return_X_y=True)
    parts = train_test_split(images.reshape(-1, 1, 8, 8) / 16, labels, random_state=0)
    return TensorDataset(torch.tensor(parts[valid]).float(), torch.tensor(parts[2 + valid]))


def main() -> None:
    parser = argparse.ArgumentParser(description="Search CNNs on digits.")
    parser.add_argument("--engine", default="cgo")
    parser.add_argument("--scheduler", default="local")
    parser.add_argument("--trials", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()
    train, valid = functools.partial(digits, False), functools.partial(digits, True)
    experiment = nas.run(
        SmallCNN,
        nas.Classification(
            nas.Data(train, valid, epochs=args.epochs), lr=nas.choice("lr", [3e-3, 1e-2])
        ),
        engine=args.engine,
        mode="max",
        max_trials=args.trials,
        concurrency=2,
        strategy="random",
        seed=0,
        scheduler=args.scheduler,
    )
    for trial in experiment.trials:
        print(f"{trial.id:2} {trial.score:.6f} {trial.params}")
    nas.export(SmallCNN, experiment.best, "model.py")


if __name__ == "__main__":
    main()
