"""Mobile blocks, most of them at low resolution, where they are cheap to run and to train."""

from torch import nn

from moelite.pipeline.backbones import mobile

EXPANSION = 3  # where the image is halved


def first_stage(inputs: int, outputs: int, depth: int) -> nn.Module:
    return mobile.stage(inputs, outputs, depth - 1)


def second_stage(inputs: int, outputs: int, depth: int) -> nn.Module:
    return mobile.stage(inputs, outputs, depth + 1)


def later_stage(inputs: int, outputs: int, depth: int) -> nn.Module:
    """With this many channels, it pays to halve the image in a depthwise layer too."""
    halving = mobile.filtered(inputs, EXPANSION * inputs, outputs, stride=2)
    return nn.Sequential(*halving, *(mobile.block(outputs) for _ in range(depth - 1)))
