"""Normalisation layers."""

from typing import Any

from torch import Tensor

from moelite.converters import compose
from moelite.converters.errors import NoLoweringError
from moelite.converters.layout import Value
from moelite.converters.lowerings.arithmetic import add, mul
from moelite.converters.lowerings.convolution import require_constants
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
        raise NoLoweringError("it normalises by each batch's own statistics; train it with track_running_stats=True")
    require_constants(weight, bias, running_mean, running_var)
    gain = (running_var + eps).rsqrt() * (1 if weight is None else weight)
    return _per_channel(x, gain, (0 if bias is None else bias) - running_mean * gain)


@lowers("_native_batch_norm_legit_no_training")
def batch_norm_in_eval(x: Value, *operands: Any) -> Value:
    """As `batch_norm`."""
    weight, bias, running_mean, running_var, momentum, eps = operands
    return batch_norm(x, weight, bias, running_mean, running_var, False, momentum, eps)
