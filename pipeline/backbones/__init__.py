"""Small CNN families, each of which can be made at any width for any image size."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from moelite.pipeline.backbones import inverted, mobile, plain, residual
from moelite.pipeline.backbones.layers import CHANNEL_MULTIPLE, Backbone, conv_unit, rounded

Stage = Callable[[int, int, int], nn.Module]  # input channels, output channels and depth in; it halves the image


@dataclass(frozen=True)
class Family:
    stages: tuple[Stage, ...]  # by how often the image has been halved; the last repeats
    halving_stem: Stage = lambda inputs, outputs, depth: conv_unit(inputs, outputs, stride=2)
    growth: float = 1.7  # of the width, from stage to stage
    tile: int = CHANNEL_MULTIPLE  # kernels pad channels to their tile, so wide layers are rounded to it
    head_growth: int = 0  # of a last 1×1 convolution, if there is one


FAMILIES = {
    "plain": Family((plain.stage,)),
    "residual": Family((residual.stage,)),
    "mobile": Family((mobile.stage,)),
    "inverted": Family(
        (inverted.first_stage, inverted.second_stage, inverted.later_stage),
        inverted.first_stage,
        growth=2,
        tile=16,
        head_growth=2,
    ),
}
LAST_SIDE = 4
STEM_COPIES, STAGE_COPIES = 2.2, 5  # of its output that a part holds at once, with padded and widened ones


def make_backbone(
    family: str,
    shape: tuple[int, int, int],
    classes: int,
    width: float = 16,
    depth: int = 2,
    detailed: bool = True,
    max_activations: float = math.inf,
) -> Backbone:
    """A classifier for images of `shape` (channels, height, width), halved stage by stage to about 4 pixels.

    A `detailed` model runs its first layer at full resolution; otherwise that layer halves the image.
    Early layers are narrowed until about `max_activations` values are alive at once.
    """
    kind, (rows, columns) = FAMILIES[family], shape[1:]

    def fitted(wanted: float, copies: float) -> int:
        wanted = rounded(wanted, kind.tile if wanted > 1.5 * kind.tile else CHANNEL_MULTIPLE)
        room = min(wanted, max_activations / (copies * rows * columns))
        return rounded(room // CHANNEL_MULTIPLE * CHANNEL_MULTIPLE)

    if not detailed:
        rows, columns = -(-rows // 2), -(-columns // 2)
    channels = fitted(width / 2 if detailed else width, STEM_COPIES)
    layers = [conv_unit(shape[0], channels) if detailed else kind.halving_stem(shape[0], channels, depth)]
    width *= 1 if detailed else kind.growth
    while max(rows, columns) > LAST_SIDE or len(layers) == 1:
        rows, columns = -(-rows // 2), -(-columns // 2)
        inputs, channels, width = channels, fitted(width, STAGE_COPIES), width * kind.growth
        stage = kind.stages[min(len(layers) - detailed, len(kind.stages) - 1)]
        layers.append(stage(inputs, channels, depth))
    if kind.head_growth:
        inputs, channels = channels, kind.head_growth * channels
        layers.append(conv_unit(inputs, channels, 1))
    return Backbone(nn.Sequential(*layers), channels, classes)
