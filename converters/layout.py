"""PyTorch tensors as channels-last nodes. Reshapes and permutations cost nothing until something needs their result."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from moelite.converters import compose, ops
from moelite.converters.graph import Node
from moelite.converters.ops import Shape

Walk = list[tuple[int, int]]  # the length and stride of each nested loop, outermost first


def is_image(shape: Shape) -> bool:
    """Whether each axis after the batch is one axis of the node."""
    return 2 <= len(shape) <= 4 and shape[0] == 1


def node_axis(shape: Shape, axis: int) -> int:
    return ops.CHANNELS if axis == 1 else axis + 3 - len(shape)


def channels_last(tensor: Tensor) -> Tensor:
    """A tensor in the order in which a node holds it: (1, C, ...) becomes (1, H, W, C)."""
    while tensor.ndim < 2 or len(tensor) != 1:
        tensor = tensor[None]
    moved = tensor.movedim(1, -1)
    return moved.reshape(1, -1, moved.shape[-2], moved.shape[-1])


def _numbered(shape: Shape) -> Tensor:
    return torch.arange(math.prod(shape), dtype=torch.int32).view(shape)


def _as_walk(positions: Tensor) -> Walk | None:
    """The nested loops that visit these positions in order, if there are any."""
    walk: Walk = []
    remaining = flat = positions.flatten()
    while len(remaining) > 1:
        stride = int(remaining[1])
        breaks = (remaining.diff() != stride).nonzero()
        length = int(breaks[0]) + 1 if len(breaks) else len(remaining)
        walk.insert(0, (length, stride))
        remaining = remaining[::length]
    lengths, strides = [length for length, _ in walk], [stride for _, stride in walk]
    if math.prod(lengths) != len(flat) or sum((length - 1) * stride for length, stride in walk) != len(flat) - 1:
        return None
    return walk if torch.equal(_numbered((len(flat),)).as_strided(lengths, strides).flatten(), flat) else None


def _transpose(node: Node, walk: Walk) -> Node:
    """Reorder by transposes of three axes, which every runtime takes."""
    held = sorted(walk, key=lambda loop: -loop[1])

    def volume(loops: Walk) -> int:
        return math.prod(length for length, _ in loops)

    if len(walk) == 3:
        order = (0, *(1 + held.index(loop) for loop in walk))
        return Node(ops.Transpose(order), compose.reshape(node, (1, *(length for length, _ in held))))
    for end in range(len(walk), 1, -1):
        at = held.index(walk[end - 1])
        if at < end - 1:
            blocks = (volume(held[: at + 1]), volume(held[at + 1 : end]), volume(held[end:]))
            node = Node(ops.Transpose((0, 2, 1, 3)), compose.reshape(node, (1, *blocks)))
            held = held[at + 1 : end] + held[: at + 1] + held[end:]
    return node


@dataclass(frozen=True, eq=False)
class Value:
    """A traced tensor of PyTorch shape `shape`, whose elements are those of `node`."""

    node: Node
    shape: Shape
    order: Tensor | None = None  # each element's place in the node; None for `channels_last`

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def positions(self) -> Tensor:
        if self.order is not None:
            return self.order
        batched = self.shape
        while len(batched) < 2 or batched[0] != 1:
            batched = (1, *batched)
        return _numbered((1, *batched[2:], batched[1])).movedim(-1, 1).reshape(self.shape)

    def reshape(self, *shape: int) -> "Value":
        positions = self.positions.reshape(shape)
        return self if positions.shape == self.shape else Value(self.node, tuple(positions.shape), positions)

    def permute(self, *axes: int) -> "Value":
        source = self
        if _as_walk(self.positions.permute(axes)) is None:
            source = Value(self.arranged(self.positions.reshape(1, 1, 1, -1)), self.shape, _numbered(self.shape))
        positions = source.positions.permute(axes)
        return Value(source.node, tuple(positions.shape), positions)

    def movedim(self, source: int, destination: int) -> "Value":
        axes = list(range(self.ndim))
        axes.insert(destination % self.ndim, axes.pop(source))
        return self.permute(*axes)

    def map(self, function: Callable[[Node], Node]) -> "Value":
        """Apply an elementwise step, which does not care about the order."""
        return replace(self, node=function(self.node))

    def arranged(self, positions: Tensor) -> Node:
        """A node of the four-axis shape of `positions`, holding those elements of this one."""
        shape, rows = tuple(positions.shape), positions.flatten(0, 2)
        first = rows[0]
        if self.node.shape[3] == len(first) and torch.equal(rows, first + len(first) * _numbered((len(rows), 1))):
            return compose.take(compose.reshape(self.node, shape), ops.CHANNELS, first.tolist())
        if (walk := _as_walk(positions)) is not None:
            return compose.reshape(_transpose(self.node, walk), shape)
        plain = self.arranged(self.positions.reshape(1, 1, 1, -1))
        places = torch.empty(rows.numel(), dtype=torch.int32)
        places[self.positions.flatten()] = _numbered(places.shape)
        return Value(plain, self.shape, _numbered(self.shape)).arranged(places[positions])

    @cached_property
    def nhwc(self) -> Node:
        return self.node if self.order is None else self.arranged(channels_last(self.order))

    def align(self, constant: Tensor) -> Tensor:
        """A constant that broadcasts to this value, rearranged to broadcast to its node."""
        constant = constant.reshape((1,) * (self.ndim - constant.ndim) + constant.shape)
        if constant.numel() == 1 or (self.order is None and is_image(self.shape)):
            return channels_last(constant).clone()
        placed = torch.empty(math.prod(self.shape))
        placed[self.positions.flatten()] = constant.expand(self.shape).flatten()
        placed = placed.view(self.node.shape)
        for axis in (1, 2, 3):
            if (placed == placed.narrow(axis, 0, 1)).all():
                placed = placed.narrow(axis, 0, 1)
        return placed.clone()


def as_value(operand: "Value | Tensor") -> Value:
    if isinstance(operand, Value):
        return operand
    return Value(Node(ops.Constant(channels_last(operand).float().clone())), tuple(operand.shape))


def along(values: list[Value], axis: int, step: Callable[[list[Node], int], Node]) -> Value:
    """Apply a step that changes the length of one axis. It gets the nodes, and that axis in them."""
    shape = values[0].shape
    axis %= len(shape)
    if is_image(shape) and axis > 0:
        node = step([value.nhwc for value in values], node_axis(shape, axis))
        return Value(node, (*shape[:axis], node.shape[node_axis(shape, axis)], *shape[axis + 1 :]))
    boxed = [value.reshape(1, math.prod(shape[:axis]), -1, math.prod(shape[axis + 1 :])) for value in values]
    return along(boxed, 2, step).reshape(*shape[:axis], -1, *shape[axis + 1 :])
