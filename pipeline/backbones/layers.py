"""Pieces that the families share."""

from torch import Tensor, nn

CHANNEL_MULTIPLE = 4


def rounded(channels: float) -> int:
    return max(1, round(channels / CHANNEL_MULTIPLE)) * CHANNEL_MULTIPLE


def conv_unit(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1, relu: bool = True
) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *([nn.ReLU(inplace=True)] if relu else []))


class Skip(nn.Sequential):
    """Adds its input to its layers' output."""

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)
