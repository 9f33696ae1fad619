"""Convolutions and linear layers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from moelite.converters import ops
from moelite.converters.errors import NoLoweringError
from moelite.converters.graph import Node
from moelite.converters.layout import Value
from moelite.converters.lowerings.arithmetic import add, mul
from moelite.converters.lowerings.movement import select_positions
from moelite.converters.lowerings.registry import lowers
from moelite.converters.ops import Window


def pair(values: Sequence[int] | int, axes: int, filler: int) -> tuple[int, int]:
    """An option for the height and the width. One-dimensional layers have a height of 1."""
    values = [values] if isinstance(values, int) else values
    return values[0] if axes == 2 else filler, values[-1]


def image(node: Node, axes: int) -> Value:
    _, height, width, channels = node.shape
    return Value(node, (1, channels, height, width) if axes == 2 else (1, channels, width))


def require_image(x: Value, axes: int) -> None:
    if axes > 2 or x.ndim != axes + 2 or x.shape[0] != 1:
        raise NoLoweringError(f"it takes one 1-D or 2-D image with its batch axis, not the shape {x.shape}")


def require_constants(*operands: Any) -> None:
    if any(isinstance(operand, Value) for operand in operands):
        raise NoLoweringError("its weights depend on the input")


@lowers("conv1d", "conv2d")
def conv(
    x: Value,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sequence[int] | int = 1,
    padding: Sequence[int] | int | str = 0,
    dilation: Sequence[int] | int = 1,
    groups: int = 1,
) -> Value:
    """CONV_2D or DEPTHWISE_CONV_2D, after a PAD where SAME padding would differ from PyTorch's."""
    require_constants(weight, bias)
    axes = weight.ndim - 2
    require_image(x, axes)
    weight = weight if axes == 2 else weight[:, :, None]
    windows = []
    for axis, (size, step, gap) in enumerate(
        zip(weight.shape[2:], pair(stride, axes, 1), pair(dilation, axes, 1), strict=True)
    ):
        if isinstance(padding, str):
            total = (size - 1) * gap if padding == "same" else 0
        else:
            total = 2 * pair(padding, axes, 0)[axis]
        windows.append(Window(size, step, total // 2, total - total // 2, gap if size > 1 else 1))
    bias = torch.zeros(len(weight)) if bias is None else bias
    return image(Node(ops.Conv(weight.permute(0, 2, 3, 1), bias, (windows[0], windows[1]), groups), x.nhwc), axes)


@lowers("convolution", "_convolution")
def convolution(
    x: Value,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    *backend_flags: bool,
) -> Value:
    """If transposed, a CONV_2D that makes each phase of the output, and a TRANSPOSE that interleaves them."""
    if not transposed:
        return conv(x, weight, bias, stride, padding, dilation, groups)
    require_constants(weight, bias)
    axes = weight.ndim - 2
    require_image(x, axes)
    weight = weight if axes == 2 else weight[:, :, None]
    weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    outputs, strides = len(weight), pair(stride, axes, 1)
    options = (strides, pair(padding, axes, 0), pair(dilation, axes, 1), pair(output_padding, axes, 0))
    windows, sizes, spreads = [], [], []
    for length, size, step, crop, gap, extra in zip(x.nhwc.shape[1:3], weight.shape[2:], *options, strict=True):
        sizes.append((length - 1) * step - 2 * crop + (size - 1) * gap + extra + 1)
        steps = -(-sizes[-1] // step)
        # Output step·q + phase takes tap t from input q + offset, where step·offset = phase + crop − gap·t.
        phases, offsets = (gap * torch.arange(size) - crop) % step, -((gap * torch.arange(size) - crop) // step)
        first, last = min(0, int(offsets.min())), max(length - steps, int(offsets.max()))
        spread = torch.zeros(size, step, last - first + 1)
        spread[torch.arange(size), phases, offsets - first] = 1
        spreads.append(spread)
        windows.append(Window(last - first + 1, before=-first).reaching(length, steps))
    weight = torch.einsum("oihw,hpy,wqx->opqyxi", weight, *spreads).flatten(0, 2)
    bias = torch.zeros(len(weight)) if bias is None else bias.repeat_interleave(strides[0] * strides[1])
    phased = image(Node(ops.Conv(weight, bias, (windows[0], windows[1]), groups), x.nhwc), 2)
    height, width = phased.shape[2:]
    result = phased.reshape(1, outputs, *strides, height, width).permute(0, 1, 4, 2, 5, 3)
    result = result.reshape(1, outputs, height * strides[0], width * strides[1])
    result = select_positions(select_positions(result, 2, range(sizes[0])), 3, range(sizes[1]))
    return result.reshape(1, outputs, *sizes[2 - axes :])


@lowers("linear")
def linear(x: Value, weight: Tensor, bias: Tensor | None = None) -> Value:
    """A 1×1 CONV_2D, with the order of a flattened map folded into its weights."""
    require_constants(weight, bias)
    outputs, features = weight.shape
    op = ops.Conv(weight[:, None, None], torch.zeros(outputs) if bias is None else bias)
    rows = x.positions.reshape(-1, features)
    if len(rows) == 1:
        flat = Node(ops.Reshape((1, 1, 1, features)), x.node) if x.node.shape[3] != features else x.node
        if not torch.equal(rows[0], rows[0].sort().values):
            op = ops.Conv(op.weight.index_select(3, rows[0].argsort()), op.bias)
        return Value(Node(op, flat), (1, outputs)).reshape(*x.shape[:-1], outputs)
    node = Node(op, x.arranged(rows.view(1, -1, x.shape[-2], features)))
    return image(node, 2).permute(0, 2, 3, 1).reshape(*x.shape[:-1], outputs)


@lowers("matmul", "mm")
def matmul(x: Value, other: Tensor) -> Value:
    """As `linear`, where the second operand is a constant matrix."""
    if isinstance(other, Value) or other.ndim != 2:
        raise NoLoweringError("the second operand of a matrix product must be a constant matrix")
    return linear(x, other.T)


@lowers("addmm")
def addmm(bias: Tensor, x: Value, other: Tensor, beta: float = 1, alpha: float = 1) -> Value:
    """As `linear`."""
    return add(mul(matmul(x, other), alpha), bias, alpha=beta)
