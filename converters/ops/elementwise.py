"""Constants, and arithmetic with broadcasting."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from torch import Tensor

from moelite.converters.arithmetic import rescale
from moelite.converters.grid import Grid
from moelite.converters.ops.base import Kernels, Op, Shape, Site

if TYPE_CHECKING:
    from moelite.converters.writer import Operator

f32 = np.float32


@dataclass(frozen=True, eq=False)
class Constant(Op):
    value: Tensor

    def shape(self, *inputs: Shape) -> Shape:
        return tuple(self.value.shape)

    def real(self, *inputs: Tensor) -> Tensor:
        return self.value

    def integer(self, site: Site, kernels: Kernels, *inputs: Tensor) -> Tensor:
        return site.output.quantise(self.value).int() - site.output.zero_point


@dataclass(frozen=True, eq=False)
class Affine(Op):
    """A gain and a shift, for all channels or for each. Never written: it is folded, or becomes another operator."""

    gain: Tensor
    shift: Tensor

    takes_clamp = True

    @property
    def is_identity(self) -> bool:
        return bool((self.gain == 1).all()) and not self.shift.any()

    def real(self, *inputs: Tensor) -> Tensor:
        return inputs[0] * self.gain + self.shift


class Binary(Op):
    takes_clamp = True

    def shape(self, *inputs: Shape) -> Shape:
        return np.broadcast_shapes(*inputs)


def _is_negligible(operand: Grid, output: Grid) -> bool:
    """Its whole range is under a third of one step of the sum. XNNPACK refuses such an operand, so it counts as 0."""
    return operand.scale < output.scale / 1000


class Add(Binary):
    sign: ClassVar[int] = 1

    def real(self, *inputs: Tensor) -> Tensor:
        return inputs[0].add(inputs[1], alpha=self.sign)

    def smallest_scales(self, site: Site) -> tuple[float, float]:
        return 0.0, max(grid.scale for grid in site.inputs) / 128

    def integer(self, site: Site, kernels: Kernels, *inputs: Tensor) -> Tensor:
        dropped = [_is_negligible(grid, site.output) for grid in site.inputs]
        a, b = (x.long() * (not drop) for x, drop in zip(inputs, dropped, strict=True))
        scales = [(site.output if drop else grid).scale for grid, drop in zip(site.inputs, dropped, strict=True)]
        ratios = [float(f32(scale) / f32(site.output.scale)) for scale in scales]
        if kernels == "xnnpack":
            bits = 21 - math.frexp(max(ratios))[1]
            total = a * round(ratios[0] * 2**bits) + self.sign * b * round(ratios[1] * 2**bits)
            return (total + (1 << (bits - 1))) >> bits
        common = 2 * max(scales)
        total = rescale(a << 20, scales[0] / common) + self.sign * rescale(b << 20, scales[1] / common)
        return rescale(total, common / (2**20 * site.output.scale))

    def write(self, site: Site, out: "Operator") -> None:
        operands, name = list(out.inputs), type(self).__name__
        for place, grid in enumerate(site.inputs):
            if _is_negligible(grid, site.output):
                zero = out.constant(np.zeros(1, np.int8), [site.output.scale / grid.scale / 2])
                operands[place] = out.scratch(np.int8, site.input_shapes[place], site.output)
                out.emit("MUL", 2, [out.inputs[place], zero], "Mul", output=operands[place])
        out.emit(name.upper(), 2, operands, name, {"fusedActivationFunction": site.activation})


class Sub(Add):
    sign = -1


class Mul(Binary):
    own_kernels = ("tflite-runtime",)

    def real(self, *inputs: Tensor) -> Tensor:
        return inputs[0] * inputs[1]

    def smallest_scales(self, site: Site) -> tuple[float, float]:
        return 0.0, site.inputs[0].scale * site.inputs[1].scale / 128

    def integer(self, site: Site, kernels: Kernels, *inputs: Tensor) -> Tensor:
        first, second = (grid.scale for grid in site.inputs)
        ratio = float(f32(first) * f32(second) / f32(site.output.scale))
        if kernels == "xnnpack" and ratio >= 2**-16:
            return (self.real(*inputs).float() * ratio).round()
        return rescale(self.real(*inputs), ratio if kernels == "tflite-runtime" else first * second / site.output.scale)

    def write(self, site: Site, out: "Operator") -> None:
        version = 3 if site.inputs[0].scale * site.inputs[1].scale >= site.output.scale else 2
        out.emit("MUL", version, out.inputs, "Mul", {"fusedActivationFunction": site.activation})
