"""Stacks of 3×3 convolutions: the quickest family to train."""

from torch import nn

from moelite.pipeline.backbones.layers import conv_unit


def stage(inputs: int, outputs: int, depth: int) -> nn.Module:
    return nn.Sequential(conv_unit(inputs, outputs, stride=2), *(conv_unit(outputs, outputs) for _ in range(depth - 1)))
