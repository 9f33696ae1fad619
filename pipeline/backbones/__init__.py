"""Small CNN families, each of which can be made at any width for any image size."""

import math
from collections.abc import Callable

from torch import Tensor, nn

from moelite.pipeline.backbones import mobile, plain, residual
from moelite.pipeline.backbones.layers import CHANNEL_MULTIPLE, conv_unit, rounded

# A family is its stage: input channels, output channels and depth in; layers that halve the image out.
FAMILIES: dict[str, Callable[[int, int, int], nn.Module]] = {
    "plain": plain.stage,
    "residual": residual.stage,
    "mobile": mobile.stage,
}
LAST_SIDE = 4
STAGE_GROWTH = 1.7
STEM_COPIES, STAGE_COPIES = 2.2, 5  # of its output that a part holds at once, with padded and widened ones


class Backbone(nn.Module):
    def __init__(self, features: nn.Module, channels: int, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential(features, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.classifier = nn.Linear(channels, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x))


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
    rows, columns = shape[1:]

    def fitted(wanted: float, copies: float) -> int:
        room = min(wanted + CHANNEL_MULTIPLE, max_activations / (copies * rows * columns))
        return min(rounded(wanted), rounded(room // CHANNEL_MULTIPLE * CHANNEL_MULTIPLE))

    if not detailed:
        rows, columns = -(-rows // 2), -(-columns // 2)
    channels = fitted(width / 2 if detailed else width, STEM_COPIES)
    layers = [conv_unit(shape[0], channels, stride=1 if detailed else 2)]
    width *= 1 if detailed else STAGE_GROWTH
    while max(rows, columns) > LAST_SIDE or len(layers) == 1:
        rows, columns = -(-rows // 2), -(-columns // 2)
        inputs, channels, width = channels, fitted(width, STAGE_COPIES), width * STAGE_GROWTH
        layers.append(FAMILIES[family](inputs, channels, depth))
    return Backbone(nn.Sequential(*layers), channels, classes)
