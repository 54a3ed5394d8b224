"""The spaces of two public benchmarks. Their labels match the columns of the benchmarks' tables."""

from __future__ import annotations

import torch
from torch import nn

from corral._nas.modules import LayerChoice


def _convolution(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [layer, nn.BatchNorm2d(outputs)]


def _head(channels: int, classes: int) -> list[nn.Module]:
    return [nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]


class _Zero(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * 0


class _Cell(nn.Module):
    """Four nodes, each the sum of an operation on every earlier one."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.edges = nn.ModuleDict()
        for edge in "0_1", "0_2", "1_2", "0_3", "1_3", "2_3":
            operations = {
                "none": _Zero(),
                "skip_connect": nn.Identity(),
                "nor_conv_1x1": nn.Sequential(nn.ReLU(), *_convolution(channels, channels, 1)),
                "nor_conv_3x3": nn.Sequential(nn.ReLU(), *_convolution(channels, channels, 3)),
                "avg_pool_3x3": nn.AvgPool2d(3, 1, 1, count_include_pad=False),
            }
            self.edges[edge] = LayerChoice(operations, label=edge)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        nodes = [x]
        for to in 1, 2, 3:
            parts = [self.edges[f"{index}_{to}"](node) for index, node in enumerate(nodes)]
            nodes.append(sum(parts[1:], parts[0]))
        return nodes[-1]


class _Sum(nn.Module):
    def __init__(self, main: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.main, self.shortcut = main, shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        total: torch.Tensor = self.main(x) + self.shortcut(x)
        return total


def _reduction(inputs: int) -> nn.Module:
    outputs = 2 * inputs
    first, second = _convolution(inputs, outputs, 3, 2), _convolution(outputs, outputs, 3)
    shortcut = nn.Sequential(nn.AvgPool2d(2), nn.Conv2d(inputs, outputs, 1, bias=False))
    return _Sum(nn.Sequential(nn.ReLU(), *first, nn.ReLU(), *second), shortcut)


class NasBench201(nn.Sequential):
    """The NAS-Bench-201 space (Dong and Yang, ICLR 2020): a cell with six edges to choose."""

    def __init__(
        self, channels: int = 16, cells: int = 5, classes: int = 10, in_channels: int = 3
    ) -> None:
        layers = _convolution(in_channels, channels, 3)
        for stage in range(3):
            if stage:
                layers.append(_reduction(channels))
                channels *= 2
            layers += (_Cell(channels) for _ in range(cells))
        super().__init__(*layers, nn.BatchNorm2d(channels), *_head(channels, classes))


def _bottleneck(inputs: int, outputs: int, stride: int, kernel: int, expansion: int) -> nn.Module:
    wide = inputs * expansion
    main = nn.Sequential(
        *(*_convolution(inputs, wide, 1), nn.ReLU()),
        *(*_convolution(wide, wide, kernel, stride, wide), nn.ReLU()),
        *_convolution(wide, outputs, 1),
    )
    return _Sum(main, nn.Identity()) if stride == 1 else main


class NasBenchMacro(nn.Sequential):
    """The NAS-Bench-Macro space (Su et al., CVPR 2021): eight layers with three options each."""

    def __init__(self, channels: int = 32, classes: int = 10, in_channels: int = 3) -> None:
        layers = [*_convolution(in_channels, channels, 3), nn.ReLU()]
        head = 40 * channels
        for index, stride in enumerate((2, 1, 2, 1, 1, 2, 1, 1)):
            inputs, channels = channels, channels * stride
            plain = _convolution(inputs, channels, 1, stride) if stride > 1 else []
            candidates = {
                "0": nn.Sequential(*plain),
                "1": _bottleneck(inputs, channels, stride, 3, 3),
                "2": _bottleneck(inputs, channels, stride, 5, 6),
            }
            layers.append(LayerChoice(candidates, label=f"layer{index}"))
        super().__init__(*layers, *_convolution(channels, head, 1), *_head(head, classes))
