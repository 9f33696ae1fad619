"""Operators that move values without changing them."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from moelite.converters.ops.base import Op, Shape, Site

if TYPE_CHECKING:
    from moelite.converters.writer import Operator

CHANNELS = 3


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return *shape[:axis], length, *shape[axis + 1 :]


class Movement(Op):
    keeps_grid = True


@dataclass(frozen=True)
class Reshape(Movement):
    target: Shape

    def shape(self, *inputs: Shape) -> Shape:
        assert math.prod(inputs[0]) == math.prod(self.target) and self.target[0] == 1
        return self.target

    def real(self, *inputs: Tensor) -> Tensor:
        return inputs[0].reshape(-1, *self.target[1:])

    def write(self, site: Site, out: "Operator") -> None:
        out.emit("RESHAPE", 1, [*out.inputs, out.integers(self.target)])


@dataclass(frozen=True)
class Transpose(Movement):
    order: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        return tuple(inputs[0][axis] for axis in self.order)

    def real(self, *inputs: Tensor) -> Tensor:
        return inputs[0].permute(self.order).contiguous()

    def write(self, site: Site, out: "Operator") -> None:
        out.emit("TRANSPOSE", 2, [*out.inputs, out.integers(self.order)], "Transpose")


@dataclass(frozen=True)
class Concat(Movement):
    axis: int

    def shape(self, *inputs: Shape) -> Shape:
        assert len({with_length(shape, self.axis, 0) for shape in inputs}) == 1
        return with_length(inputs[0], self.axis, sum(shape[self.axis] for shape in inputs))

    def real(self, *inputs: Tensor) -> Tensor:
        batch = max(map(len, inputs))  # a constant has a batch of one
        return torch.cat([x.expand(batch, -1, -1, -1) for x in inputs], self.axis)

    def write(self, site: Site, out: "Operator") -> None:
        out.emit("CONCATENATION", 2, out.inputs, "Concatenation", {"axis": self.axis})


@dataclass(frozen=True)
class Slice(Movement):
    axis: int
    start: int
    length: int

    def shape(self, *inputs: Shape) -> Shape:
        assert 0 <= self.start < self.start + self.length <= inputs[0][self.axis]
        return with_length(inputs[0], self.axis, self.length)

    def real(self, *inputs: Tensor) -> Tensor:
        return inputs[0].narrow(self.axis, self.start, self.length)

    def write(self, site: Site, out: "Operator") -> None:
        begin, size = with_length((0, 0, 0, 0), self.axis, self.start), self.shape(site.input_shape)
        out.emit("SLICE", 2, [*out.inputs, out.integers(begin), out.integers(size)], "Slice")


@dataclass(frozen=True)
class Take(Movement):
    """Any choice of positions along one axis. Never written: it is folded, or becomes slices."""

    axis: int
    positions: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        return with_length(inputs[0], self.axis, len(self.positions))

    def real(self, *inputs: Tensor) -> Tensor:
        return inputs[0].index_select(self.axis, torch.tensor(self.positions))


@dataclass(frozen=True)
class Pad(Movement):
    """Zeros before and after each of the four axes."""

    amounts: tuple[tuple[int, int], ...]

    def shape(self, *inputs: Shape) -> Shape:
        return tuple(length + sum(pair) for length, pair in zip(inputs[0], self.amounts, strict=True))

    def real(self, *inputs: Tensor) -> Tensor:
        return F.pad(inputs[0], [amount for pair in reversed(self.amounts) for amount in pair])

    def write(self, site: Site, out: "Operator") -> None:
        out.emit("PAD", 2, [*out.inputs, out.integers(self.amounts)], "Pad")


class RowPad(Pad):
    """The same, written on whole rows of the image."""

    def write(self, site: Site, out: "Operator") -> None:
        (_, height, width, channels), (_, rows, columns, extra_channels) = site.input_shape, self.amounts
        if any(extra_channels):
            return super().write(site, out)
        flat = out.scratch(np.int8, (1, 1, height, width * channels), site.output)
        padded = out.scratch(np.int8, (1, 1, out.shape[1], out.shape[2] * channels), site.output)
        amounts = ((0, 0), (0, 0), rows, (columns[0] * channels, columns[1] * channels))
        out.emit("RESHAPE", 1, [*out.inputs, out.integers((1, 1, height, width * channels))], output=flat)
        out.emit("PAD", 2, [flat, out.integers(amounts)], "Pad", output=padded)
        out.emit("RESHAPE", 1, [padded, out.integers(out.shape)])
