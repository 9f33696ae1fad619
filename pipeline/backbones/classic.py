"""VGG16, ResNet-18, InceptionV3 and DenseNet-121 at their usual widths, behind a stem for small images."""

from collections.abc import Callable

from torch import nn

from moelite.pipeline.backbones.layers import Backbone, conv_unit

STEM_WIDTH = 64
INCEPTION_SIDE = 7  # the least that its two unpadded reductions take

Body = tuple[list[nn.Module], int]  # the layers after the stem, and the channels that they give


def _vgg16(side: int) -> Body:
    layers: list[nn.Module] = [conv_unit(STEM_WIDTH, 64)]
    channels = 64
    for width, count in ((128, 2), (256, 3), (512, 3), (512, 3)):
        if side > 1:
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
        layers += [conv_unit(width if index else channels, width) for index in range(count)]
        channels, side = width, -(-side // 2)
    return layers, channels


def _resnet18(side: int) -> Body:
    from torchvision.models import resnet18

    model = resnet18()
    return [model.layer1, model.layer2, model.layer3, model.layer4], model.fc.in_features


def _inception_v3(side: int) -> Body:
    from torchvision.models import Inception3

    model = Inception3(aux_logits=False, init_weights=False)
    padding = [nn.ZeroPad2d(-(-(INCEPTION_SIDE - side) // 2))] if side < INCEPTION_SIDE else []
    blocks = [block for name, block in model.named_children() if name.startswith("Mixed")]
    return [*padding, conv_unit(STEM_WIDTH, 80, 1), conv_unit(80, 192), *blocks], model.fc.in_features


def _densenet121(side: int) -> Body:
    from torchvision.models import densenet121

    model = densenet121()
    for layer in model.modules():
        if isinstance(layer, nn.AvgPool2d):
            layer.ceil_mode = True  # or 7 pixels would shrink to none
    return [*model.features[4:], nn.ReLU(inplace=True)], model.classifier.in_features


CLASSICS: dict[str, Callable[[int], Body]] = {
    "small-vgg16": _vgg16,
    "small-resnet18": _resnet18,
    "small-inception_v3": _inception_v3,
    "small-densenet121": _densenet121,
}


def make_classic(name: str, shape: tuple[int, int, int], classes: int, stem_side: int = 8) -> Backbone:
    """The stem sees the whole image, then halves it until no side is longer than `stem_side`."""
    channels, sides = shape[0], shape[1:]
    strides = [1]
    while max(sides) > stem_side:
        strides, sides = [*strides, 2], (-(-sides[0] // 2), -(-sides[1] // 2))
    widths = [STEM_WIDTH // 2 if len(strides) > 1 else STEM_WIDTH, *[STEM_WIDTH] * (len(strides) - 1)]
    stem = [conv_unit(i, o, stride=s) for i, o, s in zip([channels, *widths], widths, strides, strict=False)]
    body, features = CLASSICS[name](min(sides))
    return Backbone(nn.Sequential(*stem, *body), features, classes)
