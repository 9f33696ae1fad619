"""MAX_POOL_2D, and MEAN over the whole image."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from moelite.converters.arithmetic import multiplier, scale_by
from moelite.converters.ops.base import Kernels, Op, Shape, Site
from moelite.converters.ops.windows import Windows, is_padded, pad_for, window_options

if TYPE_CHECKING:
    from moelite.converters.writer import Operator

f32 = np.float32


@dataclass(frozen=True)
class MaxPool(Op):
    windows: Windows

    keeps_grid = True
    per_channel = True

    def shape(self, *inputs: Shape) -> Shape:
        ((_, height, width, channels),) = inputs
        return 1, self.windows[0].steps(height), self.windows[1].steps(width), channels

    def real(self, *inputs: Tensor) -> Tensor:
        rows, columns = self.windows
        x = pad_for(self.windows, inputs[0], -math.inf) if is_padded(self.windows) else inputs[0]
        pooled = F.max_pool2d(x.permute(0, 3, 1, 2), (rows.size, columns.size), (rows.stride, columns.stride))
        return pooled.permute(0, 2, 3, 1)

    def integer(self, site: Site, kernels: Kernels, *inputs: Tensor) -> Tensor:
        return self.real(inputs[0].float())

    def write(self, site: Site, out: "Operator") -> None:
        size = {"filterHeight": self.windows[0].size, "filterWidth": self.windows[1].size}
        out.emit("MAX_POOL_2D", 2, out.inputs, "Pool2D", window_options(self.windows) | size)


class Mean(Op):
    per_channel = True

    def shape(self, *inputs: Shape) -> Shape:
        return 1, 1, 1, inputs[0][3]

    def real(self, *inputs: Tensor) -> Tensor:
        return inputs[0].mean((1, 2), keepdim=True)

    def smallest_scales(self, site: Site) -> tuple[float, float]:
        return site.output.scale / 2**16, site.inputs[0].scale / min(128, 2**22 / math.prod(site.input_shape[1:3]))

    def integer(self, site: Site, kernels: Kernels, *inputs: Tensor) -> Tensor:
        (source,), cells = site.inputs, math.prod(site.input_shape[1:3])
        sums = inputs[0].sum((1, 2), keepdim=True)
        if kernels == "xnnpack":
            factor = f32(source.scale) / f32(site.output.scale) * (f32(1) / f32(cells))
            offset = f32(site.output.zero_point) - f32(cells * source.zero_point) * factor
            raw = (sums + cells * source.zero_point).float()
            return (raw * float(factor) + float(offset)).round() - site.output.zero_point
        mantissa, exponent = multiplier(source.scale / site.output.scale)
        bits = min(cells.bit_length() - 1, 32, 31 + int(exponent))
        return scale_by(sums, (mantissa << bits) // cells, exponent - bits)

    def write(self, site: Site, out: "Operator") -> None:
        out.emit("MEAN", 2, [*out.inputs, out.integers((1, 2))], "Reducer", {"keepDims": True})
