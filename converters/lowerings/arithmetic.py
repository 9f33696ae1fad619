"""Arithmetic with tensors, constants and numbers."""

import math

import numpy as np
import torch
from torch import Tensor

from moelite.converters import compose, ops
from moelite.converters.errors import NoLoweringError
from moelite.converters.graph import Node
from moelite.converters.grid import RELU
from moelite.converters.layout import Value, as_value, is_image
from moelite.converters.lowerings.movement import expand
from moelite.converters.lowerings.registry import lowers

Operand = Value | Tensor | float


def _combine(op: ops.Op, a: Value, b: Value) -> Value:
    if a.node.shape == b.node.shape and a.shape == b.shape and (a.order is b.order or a.positions.equal(b.positions)):
        return a.map(lambda node: Node(op, node, b.node))
    shape = np.broadcast_shapes(a.shape, b.shape)
    a, b = (value.reshape(*(1,) * (len(shape) - value.ndim), *value.shape) for value in (a, b))
    if not is_image(shape):
        a, b = expand(a, shape), expand(b, shape)
    return Value(Node(op, a.nhwc, b.nhwc), shape)


def _apply(op: ops.Add | ops.Mul, a: Operand, b: Operand) -> Value:
    if not isinstance(a, Value):
        a, b = b, a
    assert isinstance(a, Value)
    if isinstance(b, Value):
        return _combine(op, a, b)
    constant = torch.as_tensor(b, dtype=torch.float32)
    shape = np.broadcast_shapes(a.shape, constant.shape)
    if shape != a.shape:
        return _combine(op, a, as_value(constant))
    if (
        a.order is not None and constant.numel() == math.prod(a.shape) == a.shape[-1]
    ):  # a flattened map: each cell becomes a channel
        a = a.map(lambda node: compose.reshape(node, (1, 1, 1, constant.numel())))
    aligned = a.align(constant)
    if aligned.shape[1:3] != (1, 1):
        return a.map(lambda node: Node(op, node, Node(ops.Constant(aligned))))
    return a.map(lambda node: compose.affine(node, *((aligned, 0) if isinstance(op, ops.Mul) else (1, aligned))))


@lowers("mul")
def mul(a: Operand, b: Operand) -> Value:
    """MUL. A constant per channel is folded into a neighbouring convolution."""
    return _apply(ops.Mul(), a, b)


def _scaled(x: Operand, factor: float) -> Operand:
    return x if factor == 1 else mul(x, factor) if isinstance(x, Value) else x * factor


@lowers("add")
def add(a: Operand, b: Operand, alpha: float = 1) -> Value:
    """ADD. A constant per channel is folded into a neighbouring convolution."""
    return _apply(ops.Add(), a, _scaled(b, alpha))


@lowers("sub")
def sub(a: Operand, b: Operand, alpha: float = 1) -> Value:
    """SUB."""
    if isinstance(a, Value) and isinstance(b, Value) and alpha == 1:
        return _combine(ops.Sub(), a, b)
    return add(a, b, -alpha)


@lowers("rsub")
def rsub(a: Operand, b: Operand, alpha: float = 1) -> Value:
    """As `sub`."""
    return sub(b, a, alpha)


@lowers("neg")
def neg(x: Value) -> Value:
    """As `mul`."""
    return mul(x, -1)


@lowers("div")
def div(a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    """MUL by the reciprocal, which is a lookup table if the divisor depends on the input."""
    if rounding_mode:
        raise NoLoweringError("it rounds its quotient")
    return mul(a, b.map(lambda node: Node(ops.Lookup(torch.reciprocal), node)) if isinstance(b, Value) else 1 / b)


@lowers("pow")
def power(x: Value, exponent: float) -> Value:
    """MUL for a square; otherwise a lookup table."""
    if not isinstance(x, Value) or not isinstance(exponent, int | float):
        raise NoLoweringError("its exponent must be a number")
    return mul(x, x) if exponent == 2 else x.map(lambda node: Node(ops.Lookup(lambda t: t**exponent), node))


def _excess(a: Operand, b: Operand) -> Value:
    return sub(a, b).map(lambda node: compose.affine(node, clamp=RELU))


@lowers("maximum")
def maximum(a: Operand, b: Operand) -> Value:
    """SUB with a ReLU, then ADD."""
    return add(b, _excess(a, b))


@lowers("minimum")
def minimum(a: Operand, b: Operand) -> Value:
    """SUB with a ReLU, then SUB."""
    return sub(a, _excess(a, b))
