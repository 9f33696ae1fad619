"""Normalisation layers."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from moelite.converters import compose, ops
from moelite.converters.errors import NoLoweringError
from moelite.converters.graph import Node
from moelite.converters.layout import Value
from moelite.converters.lowerings.arithmetic import add, mul, sub
from moelite.converters.lowerings.convolution import require_constants
from moelite.converters.lowerings.reductions import mean
from moelite.converters.lowerings.registry import lowers


def _per_channel(x: Value, gain: Tensor, shift: Tensor) -> Value:
    if x.order is None and x.shape[0] == 1:
        return x.map(lambda node: compose.affine(node, gain, shift))
    shape = (-1, *[1] * (x.ndim - 2))
    return add(mul(x, gain.view(shape)), shift.view(shape))


@lowers("batch_norm", "native_batch_norm")
def batch_norm(
    x: Value,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Value:
    """Folded into a neighbouring convolution; alone, a 1×1 DEPTHWISE_CONV_2D."""
    if training or running_mean is None or running_var is None:
        raise NoLoweringError("it normalises by each batch's own statistics; it needs eval mode and running ones")
    require_constants(weight, bias, running_mean, running_var)
    gain = (running_var + eps).rsqrt() * (1 if weight is None else weight)
    return _per_channel(x, gain, (0 if bias is None else bias) - running_mean * gain)


@lowers("_native_batch_norm_legit_no_training")
def batch_norm_in_eval(x: Value, *operands: Any) -> Value:
    """As `batch_norm`."""
    weight, bias, running_mean, running_var, momentum, eps = operands
    return batch_norm(x, weight, bias, running_mean, running_var, False, momentum, eps)


def _standardised(x: Value, dims: Sequence[int], eps: float) -> Value:
    deviations = sub(x, mean(x, dims, keepdim=True))
    variance = mean(mul(deviations, deviations), dims, keepdim=True)
    return mul(deviations, variance.map(lambda node: Node(ops.Lookup(lambda t: (t + eps).rsqrt()), node)))


def _scaled(x: Value, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]) -> Value:
    require_constants(weight, bias)
    x = x if weight is None else mul(x, weight.view(shape))
    return x if bias is None else add(x, bias.view(shape))


@lowers("layer_norm")
def layer_norm(
    x: Value, shape: Sequence[int], weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5, *_: Any
) -> Value:
    """Means, products and a lookup table. Its variance has only 8 bits, so check the noise."""
    if len(shape) == 1 and x.ndim == 4:  # channels last, as the node already is
        return _scaled(_standardised(x.movedim(-1, 1), [1], eps).movedim(1, -1), weight, bias, shape)
    return _scaled(_standardised(x, range(-len(shape), 0), eps), weight, bias, shape)


@lowers("group_norm")
def group_norm(
    x: Value, groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5, *_: Any
) -> Value:
    """As `layer_norm`."""
    grouped = _standardised(x.reshape(1, x.shape[0] * groups, x.shape[1] // groups, -1), [2, 3], eps)
    return _scaled(grouped.reshape(*x.shape), weight, bias, (-1, *[1] * (x.ndim - 2)))


@lowers("instance_norm")
def instance_norm(x: Value, *operands: Any) -> Value:
    """As `layer_norm`."""
    weight, bias, _, _, own_statistics, _, eps, _ = operands
    return group_norm(x, x.shape[1], weight, bias, eps) if own_statistics else batch_norm(x, *operands)
