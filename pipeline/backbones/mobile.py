"""Depthwise blocks that widen, filter and narrow again."""

from torch import nn

from moelite.pipeline.backbones.layers import Skip, conv_unit

EXPANSION = 2


def stage(inputs: int, outputs: int, depth: int) -> nn.Module:
    wide = EXPANSION * outputs
    blocks = (
        Skip(conv_unit(outputs, wide, 1), conv_unit(wide, wide, groups=wide), conv_unit(wide, outputs, 1, relu=False))
        for _ in range(depth - 1)
    )
    return nn.Sequential(conv_unit(inputs, outputs, stride=2), *blocks)
