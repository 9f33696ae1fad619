"""Reductions along any axes."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from moelite.converters import compose
from moelite.converters.errors import NoLoweringError
from moelite.converters.layout import Value, along, is_image, node_axis
from moelite.converters.lowerings.activations import absolute
from moelite.converters.lowerings.arithmetic import maximum, minimum, mul, neg, power, sub
from moelite.converters.lowerings.registry import lowers

Dims = Sequence[int] | int | None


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


@lowers("var")
def variance(
    x: Value, dim: Any = None, unbiased: bool = True, keepdim: bool = False, correction: float | None = None
) -> Value:
    """As `mean`, of the squared deviations."""
    if dim is True or dim is False:  # var(x, unbiased)
        return variance(x, None, dim)
    deviations = sub(x, mean(x, dim, keepdim=True))
    squares = mean(mul(deviations, deviations), dim, keepdim)
    count = math.prod(x.shape) / math.prod(squares.shape)
    return mul(squares, count / (count - (unbiased if correction is None else correction)))


@lowers("std")
def deviation(x: Value, *options: Any, **named: Any) -> Value:
    """As `var`, and a lookup table."""
    return power(variance(x, *options, **named), 0.5)


@lowers("linalg_vector_norm")
def norm(x: Value, ord: float = 2, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Value:
    """As `sum`, and a lookup table; also `normalize`."""
    if ord not in (1, 2):
        raise NoLoweringError("only the norms of order 1 and 2 have an INT8 form")
    return total(absolute(x), dim, keepdim) if ord == 1 else power(total(mul(x, x), dim, keepdim), 0.5)
