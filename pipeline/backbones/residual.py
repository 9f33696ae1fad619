"""Pairs of 3×3 convolutions with a skip connection round each."""

from torch import nn

from moelite.pipeline.backbones.layers import Skip, conv_unit


def stage(inputs: int, outputs: int, depth: int) -> nn.Module:
    blocks = (
        nn.Sequential(Skip(conv_unit(outputs, outputs), conv_unit(outputs, outputs, relu=False)), nn.ReLU(inplace=True))
        for _ in range(depth - 1)
    )
    return nn.Sequential(conv_unit(inputs, outputs, stride=2), *blocks)
