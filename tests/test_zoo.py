import pytest
import torch
import torchvision
from converting import assert_exact, settled, smooth_inputs

from moelite.converters import convert
from moelite.firmware_harness.flatbuffer import operator_counts
from moelite.firmware_harness.probe import delegation
from moelite.firmware_harness.runner import Model

QUICK = ["resnet18", "mobilenet_v2", "mobilenet_v3_small", "efficientnet_b0", "shufflenet_v2_x0_5", "squeezenet1_1"]
LARGE = [
    "vgg16",
    "resnet50",
    "densenet121",
    "inception_v3",
    "mobilenet_v3_large",
    "googlenet",
    "regnet_y_400mf",
    "alexnet",
]


@pytest.mark.parametrize("has_statistics", [True, False])
@pytest.mark.parametrize("name", QUICK + [pytest.param(name, marks=pytest.mark.slow) for name in LARGE])
def test_torchvision(name, has_statistics):
    inception = name in ("inception_v3", "googlenet")
    options = {"init_weights": False, "transform_input": True, "aux_logits": False} if inception else {}
    model, inputs = torchvision.models.get_model(name, **options), smooth_inputs((3, 80, 80), 8)
    quantised = convert(settled(model, inputs) if has_statistics else model, inputs)
    assert "TRANSPOSE" not in operator_counts(quantised.to_bytes())
    assert delegation(Model(quantised.to_bytes())) == {"partitions": 1, "outside": []}
    with torch.no_grad():
        assert_exact(quantised, quantised.quantize(inputs[:2]), ["xnnpack", "reference"] + ["tflm"] * (name != "vgg16"))
