"""What the recorded searches run. It is a module, so that their pickles hold no bytecode."""

import enum

import torch
from torch import nn
from torch.utils.data import TensorDataset

from corral import nas


class Sign(enum.Enum):
    PLUS = 1
    MINUS = -1


def weighted(weights, images, report, params):
    report(0.0)
    return params["sign"].value * params["x"] * float(weights.sum() + images.sum().detach())


class Net(nas.ModelSpace):
    def __init__(self):
        super().__init__()
        width = nas.choice("width", [2, 4])
        self.first = nas.MutableLinear(3, width * 2)
        self.activation = nas.LayerChoice([nn.ReLU(), nn.Tanh()], label="activation")
        self.more = nas.Repeat(nn.Identity(), (1, 2), label="depth")
        self.skip = nas.InputChoice(2, label="skip")
        self.last = nas.MutableLinear(width * 2, 1)

    def forward(self, x):
        hidden = self.first(x)
        return self.last(self.skip([hidden, self.more(self.activation(hidden))]))


def rows():
    return TensorDataset(torch.arange(12.0).reshape(4, 3) / 12, torch.ones(4))


def fixed_score(make_model, factor):
    return factor * make_model()(torch.ones(1, 3)).numel()
