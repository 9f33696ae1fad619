"""Depthwise blocks that widen, filter and narrow again."""

from torch import nn

from moelite.pipeline.backbones.layers import Skip, conv_unit

EXPANSION = 2


def filtered(inputs: int, wide: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [
        conv_unit(inputs, wide, 1),
        conv_unit(wide, wide, stride=stride, groups=wide),
        conv_unit(wide, outputs, 1, relu=False),
    ]


def block(channels: int) -> nn.Module:
    return Skip(*filtered(channels, EXPANSION * channels, channels))


def stage(inputs: int, outputs: int, depth: int) -> nn.Module:
    blocks = (block(outputs) for _ in range(depth - 1))
    return nn.Sequential(conv_unit(inputs, outputs, stride=2), *blocks)
