"""Reshapes, slices, joins and padding."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from moelite.converters import compose
from moelite.converters.errors import NoLoweringError
from moelite.converters.graph import Node
from moelite.converters.layout import Value, along, as_value, is_image, node_axis
from moelite.converters.lowerings.registry import lowers


def select_positions(x: Value, dim: int, positions: Iterable[int]) -> Value:
    chosen = list(positions)
    if chosen == list(range(x.shape[dim])):
        return x
    return along([x], dim, lambda nodes, axis: compose.take(nodes[0], axis, chosen))


@lowers("alias", "clone", "contiguous", "detach", "to", "_to_copy", "type_as", "lift_fresh")
def identity(x: Value, *options: Any, **named: Any) -> Value:
    """Nothing, between float types."""
    return x


@lowers("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(x: Value, p: float, train: bool) -> Value:
    """Nothing."""
    if train and p:
        raise NoLoweringError("it drops values at random even in eval mode; pass training=self.training")
    return x


@lowers("copy")
def copy(target: Value | Tensor, source: Value | Tensor, non_blocking: bool = False) -> Value:
    """Assignment to a slice: SLICE and CONCATENATION."""
    return expand(as_value(source), target.shape)


@lowers("fill", "zero")
def fill(target: Value, value: Value | Tensor | float = 0) -> Value:
    """A constant."""
    return copy(target, value if isinstance(value, Value) else torch.full(target.shape, float(value)))


@lowers("view", "reshape", "_unsafe_view")
def view(x: Value, size: Sequence[int]) -> Value:
    """Folded into the next layer's weights where it can be; otherwise RESHAPE and TRANSPOSE."""
    if isinstance(size, torch.dtype):
        raise NoLoweringError("it reads the bits of its input as another type")
    return x.reshape(*size)


@lowers("squeeze")
def squeeze(x: Value, *dim: Any) -> Value:
    """As `view`."""
    return x.reshape(*x.positions.squeeze(*dim).shape)


@lowers("unsqueeze")
def unsqueeze(x: Value, dim: int) -> Value:
    """As `view`."""
    return x.reshape(*x.positions.unsqueeze(dim).shape)


@lowers("permute")
def permute(x: Value, dims: Sequence[int]) -> Value:
    """As `view`."""
    return x.permute(*dims)


@lowers("transpose", "t")
def transpose(x: Value, dim0: int = 0, dim1: int = -1) -> Value:
    """As `view`."""
    axes = list(range(x.ndim))
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return x.permute(*axes)


@lowers("channel_shuffle")
def channel_shuffle(x: Value, groups: int) -> Value:
    """Folded into the next convolution's weights."""
    return transpose(x.reshape(x.shape[0], groups, -1, *x.shape[2:]), 1, 2).reshape(*x.shape)


@lowers("pixel_shuffle")
def pixel_shuffle(x: Value, upscale_factor: int) -> Value:
    """RESHAPE and TRANSPOSE."""
    *outer, _, height, width = x.shape
    blocks = x.reshape(-1, upscale_factor, upscale_factor, height, width)
    return blocks.permute(0, 3, 1, 4, 2).reshape(*outer, -1, height * upscale_factor, width * upscale_factor)


@lowers("pixel_unshuffle")
def pixel_unshuffle(x: Value, downscale_factor: int) -> Value:
    """RESHAPE and TRANSPOSE."""
    height, width = (side // downscale_factor for side in x.shape[-2:])
    blocks = x.reshape(-1, height, downscale_factor, width, downscale_factor)
    return blocks.permute(0, 2, 4, 1, 3).reshape(*x.shape[:-3], -1, height, width)


@lowers("slice")
def slice_(x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Value:
    """SLICE."""
    return select_positions(x, dim, range(x.shape[dim])[start:end:step])


@lowers("select")
def select(x: Value, dim: int, index: int) -> Value:
    """SLICE."""
    return squeeze(select_positions(x, dim, [index % x.shape[dim]]), dim)


@lowers("unbind")
def unbind(x: Value, dim: int = 0) -> list[Value]:
    """SLICE."""
    return [select(x, dim, index) for index in range(x.shape[dim])]


@lowers("split", "split_with_sizes")
def split(x: Value, size: int | Sequence[int], dim: int = 0) -> list[Value]:
    """SLICE; also `chunk`."""
    sizes = [size] * -(-x.shape[dim] // size) if isinstance(size, int) else size
    return [slice_(x, dim, start, end) for start, end in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


@lowers("index_select")
def index_select(x: Value, dim: int, index: Tensor) -> Value:
    """With constant indices: SLICE and CONCATENATION."""
    return select_positions(x, dim, torch.arange(x.shape[dim])[index].flatten().tolist())


@lowers("index")
def index(x: Value, indices: Sequence[Tensor | None]) -> Value:
    """With one list of constant indices, as `index_select`."""
    used = [(dim, positions) for dim, positions in enumerate(indices) if positions is not None]
    if len(used) != 1 or used[0][1].ndim != 1:
        raise NoLoweringError("it indexes with more than one list of positions")
    return index_select(x, *used[0])


@lowers("flip")
def flip(x: Value, dims: Sequence[int]) -> Value:
    """As `index_select`."""
    for dim in dims:
        x = select_positions(x, dim, reversed(range(x.shape[dim])))
    return x


@lowers("roll")
def roll(x: Value, shifts: Sequence[int], dims: Sequence[int] = ()) -> Value:
    """As `index_select`."""
    if not dims:
        return roll(x.reshape(-1), shifts, [0]).reshape(*x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        x = index_select(x, dim, torch.arange(x.shape[dim]).roll(shift))
    return x


@lowers("repeat")
def repeat(x: Value, repeats: Sequence[int]) -> Value:
    """CONCATENATION."""
    x = x.reshape(*(1,) * (len(repeats) - x.ndim), *x.shape)
    for dim, count in enumerate(repeats):
        x = select_positions(x, dim, list(range(x.shape[dim])) * count)
    return x


@lowers("expand")
def expand(x: Value, size: Sequence[int], implicit: bool = False) -> Value:
    """CONCATENATION."""
    shape = (1,) * (len(size) - x.ndim) + x.shape
    return repeat(x, [max(1, wanted // length) for wanted, length in zip(size, shape, strict=True)])


@lowers("cat")
def cat(tensors: Sequence[Value | Tensor], dim: int = 0) -> Value:
    """CONCATENATION, with one scale for all its parts."""
    return along([as_value(part) for part in tensors if 0 not in part.shape], dim, compose.concat)


@lowers("stack")
def stack(tensors: Sequence[Value | Tensor], dim: int = 0) -> Value:
    """As `cat`."""
    return cat([unsqueeze(as_value(part), dim) for part in tensors], dim)


@lowers("pad")
def pad(x: Value, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Value:
    """PAD for zeros; SLICE and CONCATENATION for reflected, replicated and circular padding."""
    if value:
        shifted = x.map(lambda node: compose.affine(node, 1, -value))
        return constant_pad_nd(shifted, pad).map(lambda node: compose.affine(node, 1, value))
    amounts = {x.ndim - 1 - i: (pad[2 * i], pad[2 * i + 1]) for i in range(len(pad) // 2)}
    if mode == "constant":
        return _pad_with_zeros(x, amounts)
    for dim, pair in amounts.items():
        numbered = torch.arange(x.shape[dim], dtype=torch.float64)[None]
        x = index_select(x, dim, torch.nn.functional.pad(numbered, pair, mode).long())
    return x


@lowers("constant_pad_nd")
def constant_pad_nd(x: Value, amounts: Sequence[int], value: float = 0) -> Value:
    """As `pad`."""
    return pad(x, amounts, value=value)


def _pad_one_axis(pair: tuple[int, int], nodes: list[Node], axis: int) -> Node:
    return compose.pad(nodes[0], {axis: pair})


def _pad_with_zeros(x: Value, amounts: dict[int, tuple[int, int]]) -> Value:
    for dim, (before, after) in amounts.items():
        x = slice_(x, dim, max(0, -before), x.shape[dim] + min(0, after))
    amounts = {dim: (max(0, before), max(0, after)) for dim, (before, after) in amounts.items()}
    if not is_image(x.shape) or any(amounts.get(0, ())):
        for dim in (dim for dim, pair in amounts.items() if any(pair)):
            x = along([x], dim, functools.partial(_pad_one_axis, amounts[dim]))
        return x
    node = compose.pad(x.nhwc, {node_axis(x.shape, dim): pair for dim, pair in amounts.items() if dim})
    return Value(node, tuple(length + sum(amounts.get(dim, ())) for dim, length in enumerate(x.shape)))
