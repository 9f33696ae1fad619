"""Pieces that the families share."""

from torch import Tensor, nn

CHANNEL_MULTIPLE = 4


def rounded(channels: float, multiple: int = CHANNEL_MULTIPLE) -> int:
    return max(1, round(channels / multiple)) * multiple


def conv_unit(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1, relu: bool = True
) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *([nn.ReLU(inplace=True)] if relu else []))


class Skip(nn.Sequential):
    """Adds its input to its layers' output."""

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class Backbone(nn.Module):
    def __init__(self, features: nn.Module, channels: int, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential(features, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.classifier = nn.Linear(channels, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x))
