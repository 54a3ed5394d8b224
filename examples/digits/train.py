"""Train a small network on scikit-learn's digits with DDP, resuming from a checkpoint.

Plain PyTorch, which runs under either launcher:

    corral run -j 2x2 --max_retries 1 train.py --kill-at 15
    torchrun --standalone --nproc-per-node 4 train.py
"""

import argparse
import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train on digits with DDP.")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--out", type=Path, default=Path("out/digits"))
    parser.add_argument("--kill-at", type=int, metavar="EPOCH", help="SIGKILL the last rank, once")
    return parser.parse_args()


def load_data() -> tuple[TensorDataset, TensorDataset]:
    images, labels = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(images / 16, labels, stratify=labels, random_state=0)
    return (
        TensorDataset(torch.tensor(x).float(), torch.tensor(y)),
        TensorDataset(torch.tensor(x_test).float(), torch.tensor(y_test)),
    )


def save(state: dict[str, object], path: Path) -> None:
    # A rank can die at any moment, so the checkpoint appears whole or not at all.
    partial = path.with_suffix(".partial")
    torch.save(state, partial)
    partial.replace(path)


def train(args: argparse.Namespace) -> None:
    args.out.mkdir(parents=True, exist_ok=True)
    checkpoint, kill_mark = args.out / "checkpoint.pt", args.out / "killed_at"
    first, last = dist.get_rank() == 0, dist.get_rank() == dist.get_world_size() - 1

    train_set, test_set = load_data()
    sampler: DistributedSampler[tuple[torch.Tensor, ...]] = DistributedSampler(train_set)
    batches = DataLoader(train_set, batch_size=32, sampler=sampler)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(network.parameters(), lr=args.lr)
    done = 0
    if checkpoint.exists():
        state = torch.load(checkpoint)
        network.load_state_dict(state["network"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["epoch"]
    model = DistributedDataParallel(network)

    resuming = done > 0 and kill_mark.exists()
    for epoch in range(done + 1, args.epochs + 1):
        sampler.set_epoch(epoch)
        for images, labels in batches:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            if first and resuming:
                resuming, gap = False, time.time() - float(kill_mark.read_text())
                print(f"resumed after epoch {done}: first step {gap:.2f} s after the kill")
            if last and epoch == args.kill_at and not kill_mark.exists():
                kill_mark.write_text(str(time.time()))
                os.kill(os.getpid(), signal.SIGKILL)
        if first:
            weights = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
            save({**weights, "epoch": epoch}, checkpoint)
            if epoch % 5 == 0:
                print(f"epoch {epoch:2}: loss {loss.item():.4f}")

    if first:
        images, labels = test_set.tensors
        accuracy = (network(images).argmax(dim=1) == labels).float().mean().item()
        print(f"test accuracy: {accuracy:.1%}")


def main() -> None:
    args = parse_args()
    dist.init_process_group("gloo")
    # The DDP model must go before its group does: if it is the last owner, gloo can deadlock.
    train(args)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
