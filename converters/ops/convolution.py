"""CONV_2D and DEPTHWISE_CONV_2D, which also serve for linear layers and average pools."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from moelite.converters.arithmetic import rescale
from moelite.converters.grid import SMALLEST_SCALE
from moelite.converters.ops.base import Kernels, Op, Shape, Site
from moelite.converters.ops.windows import Window, Windows, is_padded, pad_for, window_options

if TYPE_CHECKING:
    from moelite.converters.writer import Operator

POINTWISE = (Window(), Window())
WEIGHTS_PER_BLOCK = 1 << 17  # rounding goes through the weights in blocks that stay in the cache


def weight_scales(largest: Tensor, bias: Tensor, input_scale: Tensor | float, output_scale: Tensor | float) -> Tensor:
    """One scale per filter. A dead filter's is raised until its bias fits int32 and its multiplier is not zero."""
    floor = (bias.abs() / 2**29).clamp(min=output_scale / 2**28) / input_scale
    return torch.maximum(largest / 127, floor).clamp(min=SMALLEST_SCALE)


@dataclass(frozen=True, eq=False)
class Conv(Op):
    weight: Tensor  # outputs × height × width × inputs per group
    bias: Tensor
    windows: Windows = POINTWISE
    groups: int = 1

    takes_clamp = True

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.weight.shape[3] == 1

    @cached_property
    def largest(self) -> Tensor:
        """Each filter's largest magnitude."""
        filters = self.weight.flatten(1)
        return torch.maximum(filters.amax(1), -filters.amin(1))

    def per_weight(self, per_input: Tensor) -> Tensor:
        """One value per input channel, arranged to broadcast against the weights."""
        by_group = per_input.expand(self.groups * self.weight.shape[3]).reshape(self.groups, 1, 1, -1)
        return by_group if self.groups == 1 else by_group.repeat_interleave(len(self.weight) // self.groups, 0)

    def then(self, gain: Tensor, shift: Tensor) -> "Conv":
        """This convolution, followed by a gain and a shift per channel."""
        weight = torch.mul(self.weight, gain.view(-1, 1, 1, 1), out=torch.empty(self.weight.shape))
        return replace(self, weight=weight, bias=self.bias * gain + shift)

    def shape(self, *inputs: Shape) -> Shape:
        ((_, height, width, channels),) = inputs
        assert channels == self.groups * self.weight.shape[3]
        return 1, self.windows[0].steps(height), self.windows[1].steps(width), len(self.weight)

    def macs(self, output: Shape) -> int:
        return math.prod(output[:3]) * self.weight.numel()

    def real(self, *inputs: Tensor) -> Tensor:
        return self.convolve(inputs[0], self.weight, self.bias)

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        rows, columns = self.windows
        if self.windows == POINTWISE and self.groups == 1 and x.shape[1:3] == (1, 1):
            return F.linear(x, weight.flatten(1), bias)
        padding = (rows.before, columns.before)
        if padding != (rows.after, columns.after):
            x, padding = pad_for(self.windows, x), (0, 0)
        strides, dilations = (rows.stride, columns.stride), (rows.dilation, columns.dilation)
        y = F.conv2d(x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2), bias, strides, padding, dilations, self.groups)
        return y.permute(0, 2, 3, 1)

    def smallest_scales(self, site: Site) -> tuple[float, float]:
        return 0.0, site.inputs[0].scale * float(self.largest.max()) / 127 / 128

    def frozen(self, site: Site, input_mean: Tensor | None) -> "IntegerConv":
        input_scale = site.inputs[0].scale
        scales = weight_scales(self.largest, self.bias, input_scale, site.output.scale)
        weight = torch.empty(self.weight.shape, dtype=torch.int8)
        bias = self.bias.double() / (scales.double() * input_scale)
        # Rounding the weights moves each output's mean; the bias takes that back.
        means = None
        if input_mean is not None:
            means = (self.per_weight(input_mean / input_scale) * self._tap_coverage(site)).expand(weight.shape)
        block = max(1, WEIGHTS_PER_BLOCK // weight[0].numel())
        for start in range(0, len(weight), block):
            rows = slice(start, start + block)
            exact = self.weight[rows] / scales[rows, None, None, None]
            rounded = exact.round()
            weight[rows] = rounded
            if means is not None:
                bias[rows] += exact.sub_(rounded).mul_(means[rows]).sum((1, 2, 3))
        return IntegerConv(weight, bias.round().int(), self.windows, self.groups, scales=scales)

    def _tap_coverage(self, site: Site) -> Tensor | float:
        """The share of outputs for which each tap meets the image, and not its padding."""
        if not is_padded(self.windows):
            return 1.0
        rows, columns = (
            torch.tensor(
                [
                    sum(0 <= step * w.stride + tap * w.dilation - w.before < n for step in range(w.steps(n)))
                    / w.steps(n)
                    for tap in range(w.size)
                ]
            )
            for w, n in zip(self.windows, site.input_shape[1:3], strict=True)
        )
        return rows[:, None, None] * columns[:, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class IntegerConv(Conv):
    scales: Tensor

    def smallest_scales(self, site: Site) -> tuple[float, float]:
        return 0.0, site.inputs[0].scale * float(self.scales.max()) / 128

    def integer(self, site: Site, kernels: Kernels, *inputs: Tensor) -> Tensor:
        sums = self._accumulate(inputs[0])
        if kernels == "xnnpack":
            return (sums.float() * (self.scales * site.inputs[0].scale / site.output.scale)).round()
        return rescale(sums, self.scales.double() * site.inputs[0].scale / site.output.scale)

    def _accumulate(self, x: Tensor) -> Tensor:
        if not self.is_depthwise:
            return self.convolve(x.double(), self.weight.double(), self.bias.double())  # exact up to 2^53
        # PyTorch's float64 path runs the groups one by one, which is far slower than this.
        rows, columns = self.windows
        x = pad_for(self.windows, x.repeat_interleave(len(self.weight) // self.groups, 3))
        patches = x.unfold(1, rows.span, rows.stride).unfold(2, columns.span, columns.stride)
        sums = self.bias.expand(patches.shape[:4]).contiguous()
        for i, j in itertools.product(range(rows.size), range(columns.size)):
            sums.addcmul_(patches[..., i * rows.dilation, j * columns.dilation], self.weight[:, i, j, 0].int())
        return sums

    def write(self, site: Site, out: "Operator") -> None:
        rows, columns = self.windows
        options = window_options(self.windows) | {
            "dilationHFactor": rows.dilation,
            "dilationWFactor": columns.dilation,
            "fusedActivationFunction": site.activation,
        }
        weight, axis = (self.weight.permute(3, 1, 2, 0), 3) if self.is_depthwise else (self.weight, 0)
        operands = [
            *out.inputs,
            out.constant(weight.numpy(), self.scales.numpy(), axis=axis),
            out.constant(self.bias.numpy(), (self.scales * site.inputs[0].scale).numpy()),
        ]
        if self.is_depthwise:
            options["depthMultiplier"] = len(self.weight) // self.groups
            out.emit("DEPTHWISE_CONV_2D", 3, operands, "DepthwiseConv2D", options)
        else:
            out.emit("CONV_2D", 3 if self.groups == 1 else 6, operands, "Conv2D", options)
