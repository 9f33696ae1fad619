"""What a float model will cost as an INT8 file, without converting it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from moelite.converters.capture import evaluating

Weighted = nn.Conv1d | nn.Conv2d | nn.Linear
# Upper bounds on what the flatbuffer adds to the weights.
BYTES_PER_CHANNEL, BYTES_PER_LAYER, BYTES_PER_FILE = 20, 520, 900


@dataclass(frozen=True)
class Cost:
    macs: float
    bytes: float

    def within(self, limit: "Cost") -> bool:
        return self.macs <= limit.macs and self.bytes <= limit.bytes


@dataclass(frozen=True)
class LayerSize:
    inputs: int  # channels that each filter reads
    outputs: int
    taps: int
    positions: int


def layer_sizes(model: nn.Module, shape: tuple[int, ...]) -> dict[nn.Module, LayerSize]:
    """The convolutions and linear layers, in the order in which they first run."""
    sizes: dict[nn.Module, LayerSize] = {}

    def record(layer: Weighted, _: object, output: Tensor) -> None:
        outputs, inputs = layer.weight.shape[:2]
        size = sizes.get(layer, LayerSize(inputs, outputs, layer.weight[0, 0].numel(), 0))
        sizes[layer] = replace(size, positions=size.positions + output.numel() // outputs)

    hooks = [layer.register_forward_hook(record) for layer in model.modules() if isinstance(layer, Weighted)]
    try:
        with evaluating(model), torch.no_grad():
            model(torch.zeros(1, *shape))
    finally:
        for hook in hooks:
            hook.remove()
    return sizes


def total_cost(layers: Iterable[LayerSize]) -> Cost:
    macs, size = 0, BYTES_PER_FILE
    for layer in layers:
        weights = layer.inputs * layer.outputs * layer.taps
        macs += weights * layer.positions
        size += weights + BYTES_PER_CHANNEL * layer.outputs + BYTES_PER_LAYER
    return Cost(macs, size)


def measure(model: nn.Module, shape: tuple[int, ...]) -> Cost:
    return total_cost(layer_sizes(model, shape).values())
