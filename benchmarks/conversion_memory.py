"""Peak memory of converting a pretrained ResNet-50 at 224 pixels: `conversion_memory.py IMAGES`."""

import resource
import sys
import tempfile
from pathlib import Path

import timm
import torch

from moelite.converters import convert

if __name__ == "__main__":
    model, images = timm.create_model("resnet50.a1_in1k", pretrained=True), int(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        convert(model, (torch.randn(16, 3, 224, 224) for _ in range(images // 16))).save(Path(scratch, "model.tflite"))
    print(f"{images} images: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")
