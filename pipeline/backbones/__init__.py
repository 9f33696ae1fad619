"""Small CNN families, each of which can be made at any width for any image size."""

from collections.abc import Callable

from torch import Tensor, nn

from moelite.pipeline.backbones import mobile, plain, residual
from moelite.pipeline.backbones.layers import conv_unit, rounded

# A family is its stage: input channels, output channels and depth in; layers that halve the image out.
FAMILIES: dict[str, Callable[[int, int, int], nn.Module]] = {
    "plain": plain.stage,
    "residual": residual.stage,
    "mobile": mobile.stage,
}
LAST_SIDE = 4
STAGE_GROWTH = 1.7


class Backbone(nn.Module):
    def __init__(self, features: nn.Module, channels: int, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential(features, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.classifier = nn.Linear(channels, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x))


def make_backbone(
    family: str, shape: tuple[int, int, int], classes: int, width: float = 16, depth: int = 2, detailed: bool = True
) -> Backbone:
    """A classifier for images of `shape` (channels, height, width), halved stage by stage to about 4 pixels.

    A `detailed` model runs its first layer at full resolution; otherwise that layer halves the image.
    """
    channels, side = shape[0], max(shape[1:])
    stem = rounded(width / 2 if detailed else width)
    layers = [conv_unit(channels, stem, stride=1 if detailed else 2)]
    channels = stem
    if not detailed:
        side, width = -(-side // 2), width * STAGE_GROWTH
    while side > LAST_SIDE or len(layers) == 1:
        layers.append(FAMILIES[family](channels, rounded(width), depth))
        channels, side, width = rounded(width), -(-side // 2), width * STAGE_GROWTH
    return Backbone(nn.Sequential(*layers), channels, classes)
