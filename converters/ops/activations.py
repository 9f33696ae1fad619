"""Functions of one tensor that a clamp cannot express."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from moelite.converters.arithmetic import fixed_point_logistic, multiplier, rescale, round_away, scale_by, shift_right
from moelite.converters.grid import Grid
from moelite.converters.ops.base import Kernels, Op, Site

if TYPE_CHECKING:
    from moelite.converters.writer import Operator

f32 = np.float32


class Unary(Op):
    """Simulated through a table of the 256 possible inputs."""

    per_channel = True

    def table(self, site: Site, kernels: Kernels, levels: Tensor) -> Tensor:
        raise NotImplementedError

    def integer(self, site: Site, kernels: Kernels, *inputs: Tensor) -> Tensor:
        lowest = -128 - site.inputs[0].zero_point
        return self.table(site, kernels, torch.arange(lowest, lowest + 256))[inputs[0] - lowest]


def _round_table(real: Tensor, grid: Grid, kernels: Kernels) -> Tensor:
    steps = real.float() * float(f32(1) / f32(grid.scale))
    return (steps + grid.zero_point).round() - grid.zero_point if kernels == "xnnpack" else round_away(steps)


class Logistic(Unary):
    own_kernels = ("tflm",)
    fixed_grid = Grid(1 / 256, -128)
    smallest_input_scale = 2.0**-24

    def real(self, *inputs: Tensor) -> Tensor:
        return inputs[0].sigmoid()

    def table(self, site: Site, kernels: Kernels, levels: Tensor) -> Tensor:
        if kernels == "tflm":
            mantissa, exponent = multiplier(site.inputs[0].scale * 2**27)
            radius = math.floor(15 * 2.0 ** (27 - int(exponent)))
            inside = shift_right(fixed_point_logistic(scale_by(levels.clamp(-radius, radius), mantissa, exponent)), 23)
            return torch.where(levels <= -radius, 0, torch.where(levels >= radius, 255, inside))
        x = (levels.float() * site.inputs[0].scale).double()
        real = x.sigmoid() if kernels == "xnnpack" else 1 / (1 + (-x).exp().float())
        return _round_table(real, site.output, kernels)

    def write(self, site: Site, out: "Operator") -> None:
        out.emit("LOGISTIC", 2, out.inputs)


class Elu(Unary):
    own_kernels = ("tflm",)
    on_coral = False

    def real(self, *inputs: Tensor) -> Tensor:
        return F.elu(inputs[0])

    def table(self, site: Site, kernels: Kernels, levels: Tensor) -> Tensor:
        x = levels.float() * site.inputs[0].scale
        negative = x.double().exp().float() - 1 if kernels == "tflm" else x.double().expm1().float()
        return _round_table(torch.where(x < 0, negative, x), site.output, kernels)

    def write(self, site: Site, out: "Operator") -> None:
        out.emit("ELU", 1, out.inputs)


@dataclass(frozen=True)
class LeakyRelu(Unary):
    slope: float

    on_coral = False

    def real(self, *inputs: Tensor) -> Tensor:
        return F.leaky_relu(inputs[0], self.slope)

    def smallest_scales(self, site: Site) -> tuple[float, float]:
        return site.output.scale / self.slope / 250, site.inputs[0].scale / 64

    def table(self, site: Site, kernels: Kernels, levels: Tensor) -> Tensor:
        before, after = f32(site.inputs[0].scale), f32(site.output.scale)
        positive, negative = float(before / after), float(before / after * f32(self.slope))
        if kernels == "xnnpack" and negative >= 2**-8 and positive <= 128:
            return (levels * torch.where(levels >= 0, round(256 * positive), round(256 * negative)) + 128) >> 8
        negative = float(before * f32(self.slope) / after)
        return torch.where(levels >= 0, rescale(levels, positive), rescale(levels, negative))

    def write(self, site: Site, out: "Operator") -> None:
        out.emit("LEAKY_RELU", 2, out.inputs, "LeakyRelu", {"alpha": self.slope})


@dataclass(frozen=True)
class Lookup(Unary):
    """Any function, as a table in the file. Exact everywhere, but it runs outside XNNPACK."""

    function: Callable[[Tensor], Tensor]

    on_coral = False

    def real(self, *inputs: Tensor) -> Tensor:
        return self.function(inputs[0])

    def table(self, site: Site, kernels: Kernels, levels: Tensor) -> Tensor:
        real = self.function(levels.double() * site.inputs[0].scale).nan_to_num()
        return site.output.quantise(real).long() - site.output.zero_point

    def write(self, site: Site, out: "Operator") -> None:
        levels = torch.arange(-128, 128) - site.inputs[0].zero_point
        table = (self.table(site, "reference", levels) + site.output.zero_point).to(torch.int8).numpy()
        wide, index = out.scratch(np.int32), out.scratch(np.int32)
        out.emit("CAST", 1, out.inputs, output=wide)
        out.emit("ADD", 1, [wide, out.constant(np.array([128], np.int32))], "Add", output=index)
        entries = out.constant(table, np.array([site.output.scale]), site.output.zero_point)
        out.emit("GATHER", 2, [entries, index], "Gather")


class Softmax(Op):
    """Over the last axis. The runtimes differ by a step, so it is only ever written at an output."""

    fixed_grid = Grid(1 / 256, -128)
    smallest_input_scale = 2.0**-24

    def real(self, *inputs: Tensor) -> Tensor:
        return inputs[0].softmax(-1)

    def integer(self, site: Site, kernels: Kernels, *inputs: Tensor) -> Tensor:
        return (self.real(inputs[0].double() * site.inputs[0].scale) / site.output.scale).round()

    def write(self, site: Site, out: "Operator") -> None:
        out.emit("SOFTMAX", 2, out.inputs, "Softmax", {"beta": 1.0})


class LogSoftmax(Softmax):
    fixed_grid = Grid(16 / 256, 127)
    on_coral = False

    def real(self, *inputs: Tensor) -> Tensor:
        return inputs[0].log_softmax(-1)

    def write(self, site: Site, out: "Operator") -> None:
        out.emit("LOG_SOFTMAX", 2, out.inputs, "LogSoftmax")
