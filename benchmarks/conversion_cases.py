"""The models and inputs that every converter gets. Each is made from a seed, so all environments make the same."""

import runpy

import torch
import torch.nn.functional as F
from torch import nn

CALIBRATION = 64
SUITES = {
    "speed": [
        "resnet18@64", "densenet121@64", "inception_v3@96", "mobilenet_v2@96", "mobilenet_v3_small@96",
        "efficientnet_b0@96", "shufflenet_v2_x0_5@96", "squeezenet1_1@96",
    ],
    "others": [
        "mnasnet1_0@128", "regnet_y_400mf@128", "googlenet@128", "shufflenet_v2_x1_0@160", "mobilenet_v3_large@160",
    ],
    "pretrained": ["timm/resnet18.a1_in1k@224", "timm/resnet50.a1_in1k@224"],
}  # fmt: skip


def names(suite):
    """A suite's name, one case, or a Python file with MODELS and build(name) -> (model, inputs)."""
    if suite.endswith(".py"):
        return [f"{suite}@{name}" for name in runpy.run_path(suite)["MODELS"]]
    return SUITES.get(suite, [suite])


def random_weights(name, side):
    from torchvision.models import get_model

    options = {"aux_logits": False, "init_weights": False} if name in ("inception_v3", "googlenet") else {}
    model = get_model(name, **options)
    inputs = F.interpolate(torch.randn(96, 3, 4, 4), side, mode="bilinear") + 0.3 * torch.randn(96, 3, side, side)
    # An untrained network magnifies any rounding. With these shifts, it behaves more as a trained one does.
    for layer in model.eval().modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = None
            nn.init.constant_(layer.bias, 1.5)
    with torch.no_grad():
        model(inputs[:32])
    return model.eval(), inputs


def photo_crops(side, count):
    """Random crops of the colour photographs that scikit-image and scikit-learn ship."""
    import skimage.data
    from sklearn.datasets import load_sample_images
    from torchvision.transforms import v2

    photos = [skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.coffee(), skimage.data.rocket()]
    photos += [skimage.data.stereo_motorcycle()[0], *load_sample_images().images]
    crop = v2.Compose([v2.RandomResizedCrop(side, scale=(0.2, 1)), v2.RandomHorizontalFlip()])
    return torch.stack([crop(torch.tensor(photos[i % len(photos)]).permute(2, 0, 1)) for i in range(count)]) / 255


def pretrained(name, side):
    import timm

    pixels = photo_crops(side, CALIBRATION + 256)
    model = timm.create_model(name.removeprefix("timm/"), pretrained=True).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    return model, (pixels - mean) / std


def make(case):
    """The model, its calibration inputs, and other inputs to judge it on."""
    name, _, detail = case.rpartition("@")
    torch.manual_seed(0)
    if name.endswith(".py"):
        model, inputs = runpy.run_path(name)["build"](detail)
    elif name.startswith("timm/"):
        model, inputs = pretrained(name, int(detail))
    else:
        model, inputs = random_weights(name, int(detail))
    return model, inputs[:CALIBRATION].contiguous(), inputs[CALIBRATION:]
