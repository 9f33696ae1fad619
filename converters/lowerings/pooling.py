"""Pools and reductions."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from moelite.converters import compose, ops
from moelite.converters.errors import NoLoweringError
from moelite.converters.graph import Node
from moelite.converters.layout import Value
from moelite.converters.lowerings.arithmetic import mul
from moelite.converters.lowerings.convolution import image, pair
from moelite.converters.lowerings.registry import Lowering, lowers
from moelite.converters.ops import Window, Windows

Sizes = Sequence[int] | int


def _in_any_batch(pool: Callable[..., Value], axes: int) -> Callable[..., Value]:
    @functools.wraps(pool)
    def lower(x: Value, *options: Any) -> Value:
        outer, inner = x.shape[:-axes], x.shape[-axes:]
        if axes < 3:
            pooled = pool(x if len(outer) == 2 and outer[0] == 1 else x.reshape(1, -1, *inner), *options)
            return pooled if pooled.shape[:-axes] == outer else pooled.reshape(*outer, *pooled.shape[2:])
        if pool is avg_pool and options[5:] and options[5]:
            raise NoLoweringError("it has a divisor_override in three dimensions")
        # Each plane, and then along the depth, as one column that keeps its length across.
        triples = [option * 3 if isinstance(option, list) and len(option) == 1 else option for option in options]
        planes = pool(x.reshape(1, -1, *inner[1:]), *(o[1:] if isinstance(o, list) else o for o in triples))
        columns = planes.reshape(1, math.prod(outer), inner[0], -1)
        across = [columns.shape[3]] if "adaptive" in pool.__name__ else [1, 1, 0, 1]
        depthwise = [[o[0], across[at]] if isinstance(o, list) and o else o for at, o in enumerate(triples)]
        return pool(columns, *depthwise).reshape(*outer, -1, *planes.shape[2:])

    return lower


def lowers_pool(*patterns: str) -> Callable[[Lowering], Lowering]:
    """Register a pool of one image for one, two and three dimensions, with any axes in front."""

    def register(pool: Lowering) -> Lowering:
        for pattern, axes in itertools.product(patterns, (1, 2, 3)):
            if hasattr(torch.ops.aten, pattern.format(axes)):
                lowers(pattern.format(axes))(_in_any_batch(pool, axes))
        return pool

    return register


def _windows(x: Value, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool) -> Windows:
    axes = x.ndim - 2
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


@lowers_pool("max_pool{}d", "max_pool{}d_with_indices")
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


@lowers_pool("avg_pool{}d")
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


@lowers_pool("adaptive_avg_pool{}d", "_adaptive_avg_pool{}d")
def adaptive_avg_pool(x: Value, output_size: Sizes) -> Value:
    """MEAN for the whole image; otherwise as `avg_pool2d`, window by window if they are uneven."""
    return _adaptive(x, output_size, "mean")


@lowers_pool("adaptive_max_pool{}d")
def adaptive_max_pool(x: Value, output_size: Sizes) -> Value:
    """MAX_POOL_2D."""
    return _adaptive(x, output_size, "max")
