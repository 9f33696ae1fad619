"""Augmentation of whole batches, on tensors."""

import torch
from torch import Tensor

from moelite.pipeline.data import to_inputs
from moelite.pipeline.recipe import Augmentation


def augment(pixels: Tensor, settings: Augmentation) -> Tensor:
    """A uint8 NHWC batch as float model inputs, each image changed at random. Flips left on "auto" are off."""
    inputs = to_inputs(_move(pixels, settings))
    count, _, height, width = inputs.shape
    if settings.jitter:
        contrast, brightness = torch.empty(2, count, 1, 1, 1).uniform_(-settings.jitter, settings.jitter)
        mean = inputs.mean((1, 2, 3), keepdim=True)
        inputs.sub_(mean).mul_(1 + contrast).add_(mean + brightness)
    if settings.erase:
        rows, columns = (
            (torch.arange(side) - side * torch.rand(count, 1)).abs() < side * settings.erase / 2
            for side in (height, width)
        )
        inputs.masked_fill_(rows[:, None, :, None] & columns[:, None, None, :], 0)
    return inputs


def _move(pixels: Tensor, settings: Augmentation) -> Tensor:
    """Shifts and flips, as one gather."""
    count, height, width, channels = pixels.shape
    flips = () if settings.flips == "auto" else settings.flips

    def positions(side: int, flip: bool) -> Tensor:
        reach = round(side * settings.shift)
        shifted = (torch.arange(side) + torch.randint(-reach, reach + 1, (count, 1))).clamp_(0, side - 1)
        return torch.where(torch.rand(count, 1) < 0.5, side - 1 - shifted, shifted) if flip else shifted

    rows, columns = positions(height, "vertical" in flips), positions(width, "horizontal" in flips)
    index = (rows * width + torch.arange(count)[:, None] * (height * width))[:, :, None] + columns[:, None, :]
    if "diagonal" in flips and height == width:
        index = torch.where(torch.rand(count, 1, 1) < 0.5, index.mT, index)
    return pixels.reshape(-1, channels).index_select(0, index.flatten()).view(pixels.shape)
