"""Pools and reductions."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from moelite.converters import compose, ops
from moelite.converters.graph import Node
from moelite.converters.layout import Value, along, is_image, node_axis
from moelite.converters.lowerings.arithmetic import maximum, minimum, mul, neg
from moelite.converters.lowerings.convolution import image, pair, require_image
from moelite.converters.lowerings.registry import lowers
from moelite.converters.ops import Window, Windows

Sizes = Sequence[int] | int
Dims = Sequence[int] | int | None


def _windows(x: Value, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool) -> Windows:
    axes = x.ndim - 2
    require_image(x, axes)
    options = (pair(size, axes, 1), pair(stride or size, axes, 1), pair(padding, axes, 0), pair(dilation, axes, 1))
    windows = []
    for length, taps, step, margin, gap in zip(x.nhwc.shape[1:3], *options, strict=True):
        steps = Window(taps, step, margin, margin + (step - 1) * ceil_mode, gap).steps(length)
        if (steps - 1) * step >= length + margin:
            steps -= 1  # PyTorch starts no window in the padding
        windows.append(Window(taps, step, margin, 0, gap).reaching(length, steps))
    return windows[0], windows[1]


def _cells(window: Window, length: int) -> list[list[int]]:
    """The positions in the image that each step covers."""
    starts = (step * window.stride - window.before for step in range(window.steps(length)))
    return [[at for at in range(start, start + window.span, window.dilation) if 0 <= at < length] for start in starts]


def _max_of_cells(x: Node, axis: int, cells: list[list[int]]) -> Node:
    """Any windows: lay them end to end, repeating a cell to even them, and pool that."""
    size = max(map(len, cells))
    x = compose.take(x, axis, (cell[min(tap, len(cell) - 1)] for cell in cells for tap in range(size)))
    windows = (Window(size, size), Window()) if axis == 1 else (Window(), Window(size, size))
    return Node(ops.MaxPool(windows), x) if size > 1 else x


@lowers("max_pool1d", "max_pool2d", "max_pool1d_with_indices", "max_pool2d_with_indices")
def max_pool(
    x: Value, kernel_size: Sizes, stride: Sizes = (), padding: Sizes = 0, dilation: Sizes = 1, ceil_mode: bool = False
) -> Value:
    """MAX_POOL_2D. The indices cannot be used."""
    node, windows = x.nhwc, _windows(x, kernel_size, stride, padding, dilation, ceil_mode)
    if windows[0].size * windows[1].size > 1 and all(window.dilation == 1 for window in windows):
        return image(Node(ops.MaxPool(windows), node), x.ndim - 2)
    for axis, window in enumerate(windows, start=1):
        node = _max_of_cells(node, axis, _cells(window, node.shape[axis]))
    return image(node, x.ndim - 2)


@lowers("avg_pool1d", "avg_pool2d")
def avg_pool(
    x: Value,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    """DEPTHWISE_CONV_2D, and a MUL where windows at the edge count fewer cells."""
    node, windows = x.nhwc, _windows(x, kernel_size, stride, padding, 1, ceil_mode)
    counts = []
    for window, length in zip(windows, node.shape[1:3], strict=True):
        counted = Window(window.size, window.stride, after=max(0, window.after - window.before))
        cells = _cells(counted, length + 2 * window.before) if count_include_pad else _cells(window, length)
        counts.append(torch.tensor([float(len(cell)) for cell in cells[: window.steps(length)]]))
    divisors = torch.tensor([[float(divisor_override)]]) if divisor_override else torch.outer(*counts)
    largest = float(divisors.max())
    if [(window.size, window.before, window.after) for window in windows] == [(n, 0, 0) for n in node.shape[1:3]]:
        return mul(image(compose.reduce(node, (1, 2), "mean"), x.ndim - 2), math.prod(node.shape[1:3]) / largest)
    pooled = image(compose.window_sum(node, windows, 1 / largest), x.ndim - 2)
    return pooled if divisors.min() == largest else mul(pooled, largest / divisors)


def _adaptive(x: Value, output_size: Sizes, kind: compose.Reduction) -> Value:
    axes = x.ndim - 2
    require_image(x, axes)
    node, sizes = x.nhwc, pair(output_size, axes, 1)
    if sizes == (1, 1):
        return image(compose.reduce(node, (1, 2), kind), axes)
    if sizes != node.shape[1:3] and all(
        length % size == 0 for length, size in zip(node.shape[1:3], sizes, strict=True)
    ):
        kernel = [length // size for length, size in zip(node.shape[1:3], sizes, strict=True)]
        return (max_pool if kind == "max" else avg_pool)(x, kernel)
    for axis, size in enumerate(sizes, start=1):
        length = node.shape[axis]
        cells = [list(range(i * length // size, -(-(i + 1) * length // size))) for i in range(size)]
        if kind == "max" or max(map(len, cells)) == 1:
            node = _max_of_cells(node, axis, cells)
        else:
            parts = [compose.reduce(compose.take(node, axis, cell), [axis], kind) for cell in cells]
            node = compose.concat(parts, axis)
    return image(node, axes)


@lowers("adaptive_avg_pool1d", "adaptive_avg_pool2d", "_adaptive_avg_pool2d")
def adaptive_avg_pool(x: Value, output_size: Sizes) -> Value:
    """MEAN for the whole image; otherwise as `avg_pool2d`, window by window if they are uneven."""
    return _adaptive(x, output_size, "mean")


@lowers("adaptive_max_pool1d", "adaptive_max_pool2d")
def adaptive_max_pool(x: Value, output_size: Sizes) -> Value:
    """MAX_POOL_2D."""
    return _adaptive(x, output_size, "max")


def _reduce(x: Value, dim: Dims, keepdim: bool, kind: compose.Reduction) -> Value:
    dims = {axis % x.ndim for axis in ([dim] if isinstance(dim, int) else dim or range(x.ndim))}
    kept = tuple(1 if axis in dims else length for axis, length in enumerate(x.shape))
    result = x
    if is_image(x.shape):
        result = Value(compose.reduce(x.nhwc, [node_axis(x.shape, axis) for axis in dims if axis], kind), kept)
    else:
        for axis in dims:
            result = along([result], axis, lambda nodes, at: compose.reduce(nodes[0], [at], kind))
    return result if keepdim else result.reshape(*(length for axis, length in enumerate(kept) if axis not in dims))


@lowers("mean")
def mean(x: Value, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Value:
    """MEAN over the whole image; a convolution over other axes."""
    return _reduce(x, dim, keepdim, "mean")


@lowers("sum")
def total(x: Value, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Value:
    """As `mean`."""
    return _reduce(x, dim, keepdim, "sum")


@lowers("amax", "max")
def largest(x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    """MAX_POOL_2D. The indices cannot be used."""
    return maximum(x, dim) if isinstance(dim, Value | torch.Tensor) else _reduce(x, dim, keepdim, "max")


@lowers("amin", "min")
def smallest(x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    """As `amax`, of the negative."""
    return minimum(x, dim) if isinstance(dim, Value | torch.Tensor) else neg(largest(neg(x), dim, keepdim))
