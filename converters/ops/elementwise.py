"""Constants, and arithmetic with broadcasting."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from torch import Tensor

from moelite.converters.arithmetic import rescale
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


class Add(Binary):
    sign: ClassVar[int] = 1

    def real(self, *inputs: Tensor) -> Tensor:
        return inputs[0].add(inputs[1], alpha=self.sign)

    def smallest_scales(self, site: Site) -> tuple[float, float]:
        return site.output.scale / 1000, max(grid.scale for grid in site.inputs) / 128

    def integer(self, site: Site, kernels: Kernels, *inputs: Tensor) -> Tensor:
        a, b = inputs[0].long(), inputs[1].long() * self.sign
        ratios = [float(f32(grid.scale) / f32(site.output.scale)) for grid in site.inputs]
        if kernels == "xnnpack" and all(2**-10 <= ratio < 256 for ratio in ratios):
            bits = 21 - math.frexp(max(ratios))[1]
            return (a * round(ratios[0] * 2**bits) + b * round(ratios[1] * 2**bits) + (1 << (bits - 1))) >> bits
        common = 2 * max(grid.scale for grid in site.inputs)
        first = rescale(a << 20, site.inputs[0].scale / common)
        second = rescale(inputs[1].long() << 20, site.inputs[1].scale / common) * self.sign
        return rescale(first + second, common / (2**20 * site.output.scale))

    def write(self, site: Site, out: "Operator") -> None:
        name = type(self).__name__
        out.emit(name.upper(), 2, out.inputs, name, {"fusedActivationFunction": site.activation})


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
        if kernels == "xnnpack" and 2**-16 <= ratio < 256:
            return (self.real(*inputs).float() * ratio).round()
        return rescale(self.real(*inputs), ratio if kernels == "tflite-runtime" else first * second / site.output.scale)

    def write(self, site: Site, out: "Operator") -> None:
        version = 3 if site.inputs[0].scale * site.inputs[1].scale >= site.output.scale else 2
        out.emit("MUL", version, out.inputs, "Mul", {"fusedActivationFunction": site.activation})
