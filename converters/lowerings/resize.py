"""Resizing."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from moelite.converters import ops
from moelite.converters.errors import NoLoweringError
from moelite.converters.graph import Node
from moelite.converters.layout import Value
from moelite.converters.lowerings.convolution import image, pair, require_image
from moelite.converters.lowerings.movement import index_select
from moelite.converters.lowerings.registry import lowers


def _factors(x: Value, scales: tuple[Any, ...]) -> list[float | None]:
    """ATen passes the factors as one list, or one by one, or not at all."""
    given = list(scales[0]) if scales and isinstance(scales[0], Sequence) else list(scales)
    return given + [None] * (x.ndim - 2 - len(given))


def _nearest(x: Value, size: Sequence[int] | None, scales: tuple[Any, ...], mode: str) -> Value:
    for axis, factor in enumerate(_factors(x, scales)):
        numbered = torch.arange(x.shape[2 + axis], dtype=torch.float32).view(1, 1, 1, -1)
        target: dict[str, Any] = {"scale_factor": (1, factor)} if factor else {"size": (1, size and size[axis])}
        x = index_select(x, 2 + axis, F.interpolate(numbered, mode=mode, **target).long())
    return x


@lowers("upsample_nearest1d", "upsample_nearest2d")
def nearest(x: Value, output_size: Sequence[int] | None, *scales: Any) -> Value:
    """CONCATENATION and RESHAPE, which XNNPACK runs."""
    return _nearest(x, output_size, scales, "nearest")


@lowers("_upsample_nearest_exact1d", "_upsample_nearest_exact2d")
def nearest_exact(x: Value, output_size: Sequence[int] | None, *scales: Any) -> Value:
    """As `upsample_nearest2d`."""
    return _nearest(x, output_size, scales, "nearest-exact")


@lowers("upsample_linear1d", "upsample_bilinear2d")
def bilinear(x: Value, output_size: Sequence[int] | None, align_corners: bool, *scales: Any) -> Value:
    """RESIZE_BILINEAR."""
    axes = x.ndim - 2
    require_image(x, axes)
    exact = [length * factor for length, factor in zip(x.shape[2:], _factors(x, scales), strict=True) if factor]
    if not align_corners and any(not math.isclose(length, math.floor(length)) for length in exact):
        raise NoLoweringError("its scale_factor gives no whole size; pass size= or recompute_scale_factor=True")
    size = pair(output_size or [math.floor(length) for length in exact], axes, 1)
    return x if size == x.nhwc.shape[1:3] else image(Node(ops.ResizeBilinear(size, align_corners), x.nhwc), axes)
