"""Common steps, built from operators. Lowerings and passes share them."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

import torch
from torch import Tensor

from moelite.converters import ops
from moelite.converters.graph import Node
from moelite.converters.grid import RELU, UNBOUNDED, Interval
from moelite.converters.ops import Shape, Window, Windows
from moelite.converters.ops.movement import with_length

Reduction = Literal["mean", "sum", "max"]


def affine(x: Node, gain: Tensor | float = 1.0, shift: Tensor | float = 0.0, clamp: Interval = UNBOUNDED) -> Node:
    gain, shift = (torch.as_tensor(value, dtype=torch.float32).flatten() for value in (gain, shift))
    return Node(ops.Affine(gain, shift), x, clamp=clamp)


def reshape(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else Node(ops.Reshape(shape), x)


def take(x: Node, axis: int, positions: Iterable[int]) -> Node:
    positions = tuple(positions)
    return x if positions == tuple(range(x.shape[axis])) else Node(ops.Take(axis, positions), x)


def narrow(x: Node, axis: int, start: int, length: int) -> Node:
    return x if length == x.shape[axis] else Node(ops.Slice(axis, start, length), x)


def concat(parts: Sequence[Node], axis: int) -> Node:
    return parts[0] if len(parts) == 1 else Node(ops.Concat(axis), *parts)


def pad(x: Node, amounts: dict[int, tuple[int, int]]) -> Node:
    if not any(map(any, amounts.values())):
        return x
    return Node(ops.Pad(tuple(amounts.get(axis, (0, 0)) for axis in range(4))), x)


def depthwise(x: Node, taps: Tensor, windows: Windows) -> Node:
    """The same two-dimensional filter on every channel."""
    channels = x.shape[3]
    return Node(ops.Conv(taps[None, :, :, None].repeat(channels, 1, 1, 1), torch.zeros(channels), windows, channels), x)


def window_sum(x: Node, windows: Windows, gain: float) -> Node:
    return depthwise(x, torch.full((windows[0].size, windows[1].size), gain), windows)


def reduce(x: Node, axes: Iterable[int], kind: Reduction) -> Node:
    """Reduce along some of the height, width and channels, keeping them as axes of length 1."""
    axes = {axis for axis in axes if x.shape[axis] > 1}
    _, height, width, channels = x.shape
    if ops.CHANNELS in axes:
        if kind == "max":
            x = reshape(reduce(reshape(x, (1, height * width, channels, 1)), [2], kind), with_length(x.shape, 3, 1))
        else:
            weight = torch.full((1, 1, 1, channels), 1 / channels if kind == "mean" else 1.0)
            x = Node(ops.Conv(weight, torch.zeros(1)), x)
    windows = (Window(height if 1 in axes else 1), Window(width if 2 in axes else 1))
    cells = windows[0].size * windows[1].size
    if cells == 1:
        return x
    if kind == "max":
        return Node(ops.MaxPool(windows), x)
    if cells < height * width:
        return window_sum(x, windows, 1 / cells if kind == "mean" else 1.0)
    return affine(Node(ops.Mean(), x), cells if kind == "sum" else 1)


def leaky(x: Node, slopes: Tensor | float) -> Node:
    """max(x, 0) + slope × min(x, 0), for any slopes."""
    return Node(ops.Add(), affine(x, clamp=RELU), affine(affine(x, clamp=(-math.inf, 0.0)), slopes))
