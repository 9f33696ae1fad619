"""Activations, from operators that XNNPACK runs wherever that can be done."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from moelite.converters import compose, ops
from moelite.converters.compose import affine
from moelite.converters.graph import Node
from moelite.converters.grid import RELU
from moelite.converters.layout import Value
from moelite.converters.lowerings.arithmetic import Operand, add, maximum, minimum, mul
from moelite.converters.lowerings.convolution import image, require_constants
from moelite.converters.lowerings.movement import split
from moelite.converters.lowerings.registry import lowers

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
SMALLEST_NATIVE_SLOPE = 1 / 128  # XNNPACK holds a slope in 1/256ths
TABULATED = (
    "mish", "softplus", "log_sigmoid", "softshrink", "hardshrink", "threshold", "exp", "expm1", "log", "log1p", "sqrt",
    "rsqrt", "reciprocal", "erf", "sin", "cos", "sign",
)  # fmt: skip


@lowers("clamp")
def clamp(x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    """Fused into the operator before it, as a ReLU or as the ends of its range."""
    if isinstance(min, Value | Tensor):
        return clamp(maximum(x, min), None, max)
    if isinstance(max, Value | Tensor):
        return minimum(clamp(x, min), max)
    low, high = -math.inf if min is None else float(min), math.inf if max is None else float(max)
    if low > high:
        low = high
    centre = sorted((low, 0.0, high))[1]  # a range must hold zero
    return x.map(lambda node: affine(affine(node, 1, -centre, (low - centre, high - centre)), 1, centre))


@lowers("relu")
def relu(x: Value) -> Value:
    """Fused into the operator before it."""
    return x.map(lambda node: affine(node, clamp=RELU))


@lowers("hardtanh")
def hardtanh(x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    """As `clamp`; also ReLU6."""
    return clamp(x, min_val, max_val)


@lowers("clamp_min")
def clamp_min(x: Value, min: Operand) -> Value:
    """As `clamp`."""
    return clamp(x, min)


@lowers("clamp_max")
def clamp_max(x: Value, max: Operand) -> Value:
    """As `clamp`."""
    return clamp(x, None, max)


@lowers("hardsigmoid")
def hardsigmoid(x: Value) -> Value:
    """Folded into the convolution before it."""
    return x.map(lambda node: affine(node, 1 / 6, 0.5, (0.0, 1.0)))


@lowers("hardswish")
def hardswish(x: Value) -> Value:
    """ADD and MUL."""
    root = math.sqrt(6)
    # With u = x / √6 it is u × clamp(u + 3 / √6, 0, √6), and no range is spent below −3, where all gives 0.
    u = x.map(lambda node: affine(node, 1 / root, clamp=(-3 / root, math.inf)))
    return mul(u, u.map(lambda node: affine(node, 1, 3 / root, (0.0, root))))


@lowers("sigmoid")
def sigmoid(x: Value) -> Value:
    """LOGISTIC."""
    return x.map(lambda node: Node(ops.Logistic(), node))


@lowers("tanh")
def tanh(x: Value) -> Value:
    """LOGISTIC, stretched."""
    return add(mul(sigmoid(clamp(mul(x, 2), -12, 12)), 2), -1)


@lowers("silu")
def silu(x: Value) -> Value:
    """LOGISTIC and MUL."""
    x = clamp(x, -12)  # below that the result is under 0.0001, and the range is better spent
    return mul(x, sigmoid(x))


@lowers("gelu")
def gelu(x: Value, approximate: str = "none") -> Value:
    """The tanh form, which is within 0.0005 of the exact one, from MUL, ADD and LOGISTIC."""
    x = clamp(x, -5)
    cubic = mul(x, add(clamp(mul(x, x), 0, 16), 1 / 0.044715))
    gain = 0.044715 * math.sqrt(8 / math.pi)
    return mul(x, sigmoid(mul(clamp(cubic, -12 / gain, 12 / gain), gain)))


@lowers("leaky_relu")
def leaky_relu(x: Value, negative_slope: float = 0.01) -> Value:
    """LEAKY_RELU; on Coral, or with a slope outside 1/128 to 1, as `prelu`."""
    if SMALLEST_NATIVE_SLOPE <= negative_slope <= 1:
        return x.map(lambda node: Node(ops.LeakyRelu(negative_slope), node))
    return x.map(lambda node: compose.leaky(node, negative_slope))


@lowers("rrelu")
def rrelu(x: Value, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Value:
    """As `leaky_relu`."""
    return leaky_relu(x, (lower + upper) / 2)


@lowers("prelu")
def prelu(x: Value, weight: Tensor) -> Value:
    """The positive and the negative part, scaled apart and added."""
    require_constants(weight)
    return add(relu(x), mul(clamp(x, None, 0), weight.view(-1, *[1] * (x.ndim - 2))))


@lowers("abs")
def absolute(x: Value) -> Value:
    """As `prelu`."""
    return leaky_relu(x, -1)


@lowers("elu")
def elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    """ELU."""
    curve = mul(x, input_scale).map(lambda node: Node(ops.Elu(), node))
    if alpha * input_scale == 1:
        return mul(curve, alpha * scale)
    return add(mul(curve, alpha * scale), mul(relu(x), scale * (1 - alpha * input_scale)))


@lowers("celu")
def celu(x: Value, alpha: float = 1) -> Value:
    """As `elu`."""
    return elu(x, alpha, 1, 1 / alpha)


@lowers("selu")
def selu(x: Value) -> Value:
    """As `elu`."""
    return elu(x, SELU_ALPHA, SELU_SCALE)


@lowers("glu")
def glu(x: Value, dim: int = -1) -> Value:
    """SLICE, LOGISTIC and MUL."""
    values, gates = split(x, x.shape[dim] // 2, dim)
    return mul(values, sigmoid(gates))


def _tabulated(name: str) -> Callable[..., Value]:
    def lower(x: Value, *options: Any) -> Value:
        """A lookup table (CAST, ADD, GATHER), which runs outside XNNPACK and not on Coral."""
        return x.map(lambda node: Node(ops.Lookup(lambda t: getattr(torch.ops.aten, name)(t, *options)), node))

    return lower


for _name in TABULATED:
    lowers(_name)(_tabulated(_name))


def _over_axis(op: ops.Softmax, x: Value, dim: int) -> Value:
    moved = x.movedim(dim, -1)
    rows = moved.positions.reshape(1, -1, moved.shape[-2] if x.ndim > 1 else 1, moved.shape[-1])
    return image(Node(op, moved.arranged(rows)), 2).permute(0, 2, 3, 1).reshape(*moved.shape).movedim(-1, dim)


@lowers("softmax", "_softmax")
def softmax(x: Value, dim: int, dtype: Any = None) -> Value:
    """SOFTMAX at an output. Inside a model, lookup tables and arithmetic, which are exact."""
    return _over_axis(ops.Softmax(), x, dim)


@lowers("log_softmax", "_log_softmax")
def log_softmax(x: Value, dim: int, dtype: Any = None) -> Value:
    """LOG_SOFTMAX at an output, where results end at −16. Inside a model, as `softmax`."""
    return _over_axis(ops.LogSoftmax(), x, dim)
