"""Where training may use bfloat16."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _in_float32(layer: nn.Conv2d, x: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return type(layer).forward(layer, x.float()).to(x.dtype)


@contextmanager
def sparing_slow_layers(model: nn.Module, device: torch.device) -> Iterator[None]:
    """On a CPU, the gradient of a strided depthwise convolution takes 30 to 100 times longer in bfloat16."""
    convolutions = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    slow = [layer for layer in convolutions if device.type == "cpu" and layer.groups > 1 and max(layer.stride) > 1]
    for layer in slow:
        layer.forward = partial(_in_float32, layer)  # type: ignore[method-assign]
    try:
        yield
    finally:
        for layer in slow:
            del layer.forward
