"""RESIZE_BILINEAR."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from moelite.converters.arithmetic import shift_right
from moelite.converters.ops.base import Kernels, Op, Shape, Site

if TYPE_CHECKING:
    from moelite.converters.writer import Operator

Neighbours = tuple[Tensor, Tensor, Tensor]  # the lower and upper position, and the upper one's weight


@dataclass(frozen=True)
class ResizeBilinear(Op):
    size: tuple[int, int]
    align_corners: bool

    keeps_grid = True
    per_channel = True

    def shape(self, *inputs: Shape) -> Shape:
        return 1, *self.size, inputs[0][3]

    def real(self, *inputs: Tensor) -> Tensor:
        x = inputs[0].permute(0, 3, 1, 2)
        return F.interpolate(x, self.size, mode="bilinear", align_corners=self.align_corners).permute(0, 2, 3, 1)

    def integer(self, site: Site, kernels: Kernels, *inputs: Tensor) -> Tensor:
        neighbours, bits = (self._xnnpack, 11) if kernels == "xnnpack" else (self._reference, 10)
        x = inputs[0].long() + site.output.zero_point
        for axis, size in enumerate(self.size, start=1):
            lower, upper, weight = neighbours(x.shape[axis], size)
            weight = weight.view(-1, *[1] * (3 - axis))
            x = x.index_select(axis, lower) * ((1 << bits) - weight) + x.index_select(axis, upper) * weight
        x = (x + (1 << 21)) >> 22 if kernels == "xnnpack" else shift_right(x, 20)
        return x - site.output.zero_point

    def _xnnpack(self, length: int, size: int) -> Neighbours:
        corner = int(self.align_corners and size > 1)
        step = np.float32(length - corner) / np.float32(size - corner)
        offset = 0 if self.align_corners else step / 2 - np.float32(0.5)
        position = (torch.arange(size) * float(step) + float(offset)).clamp(0, length - 1)
        lower = position.long()
        return lower, (lower + 1).clamp(max=length - 1), ((position - lower) * 2048).round().long()

    def _reference(self, length: int, size: int) -> Neighbours:
        corner = int(self.align_corners and size > 1)
        step = (1024 * (length - corner) + (size - corner) // 2) // (size - corner)
        position = torch.arange(size) * step + (0 if self.align_corners else step // 2 - 512)
        lower = (position // 1024).clamp(0, length - 1)
        return lower, ((position + 1023) // 1024).clamp(max=length - 1), position - 1024 * lower

    def write(self, site: Site, out: "Operator") -> None:
        options = {"alignCorners": self.align_corners, "halfPixelCenters": not self.align_corners}
        operands = [*out.inputs, out.integers(self.size)]
        out.emit("RESIZE_BILINEAR", 2 if self.align_corners else 3, operands, "ResizeBilinear", options)
