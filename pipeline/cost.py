"""What a float model will cost as an INT8 file, without converting it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace

import torch
from torch import Tensor, nn

from moelite.converters.capture import evaluating
from moelite.converters.passes.xnnpack import DEPTHWISE_TAPS, WIDE_MEAN

Weighted = nn.Conv1d | nn.Conv2d | nn.Linear
# Upper bounds on what the flatbuffer adds to the weights.
BYTES_PER_CHANNEL, BYTES_PER_LAYER, BYTES_PER_FILE = 20, 520, 900
# What TFLite Micro keeps in its arena beside the tensors, on a 64-bit machine.
RAM_PER_CHANNEL, RAM_PER_LAYER, RAM_PER_NETWORK, RAM_FOR_ROUTING = 8, 260, 700, 9200
IMAGE_COPIES = 2  # beside one for each network: every subgraph that hands the image on keeps it


@dataclass(frozen=True)
class Cost:
    macs: float = math.inf
    bytes: float = math.inf
    activations: float = math.inf  # the most bytes of tensors alive at once
    bookkeeping: float = math.inf

    def within(self, limit: "Cost") -> bool:
        return all(used <= most for used, most in zip(astuple(self), astuple(limit), strict=True))


@dataclass(frozen=True)
class LayerSize:
    inputs: int  # channels that each filter reads
    outputs: int
    taps: int
    groups: int
    input_cells: int
    positions: int


def layer_sizes(model: nn.Module, shape: tuple[int, ...]) -> dict[nn.Module, LayerSize]:
    """The convolutions and linear layers, in the order in which they first run."""
    sizes: dict[nn.Module, LayerSize] = {}

    def record(layer: Weighted, given: tuple[Tensor, ...], output: Tensor) -> None:
        (outputs, inputs), groups = layer.weight.shape[:2], getattr(layer, "groups", 1)
        cells = given[0].numel() // (inputs * groups)
        size = sizes.get(layer, LayerSize(inputs, outputs, layer.weight[0, 0].numel(), groups, cells, 0))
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
    macs, size, peak, bookkeeping, skipped = 0, BYTES_PER_FILE, 0.0, RAM_PER_NETWORK, 0
    for layer in layers:
        weights = layer.inputs * layer.outputs * layer.taps
        macs += weights * layer.positions
        size += weights + BYTES_PER_CHANNEL * layer.outputs + BYTES_PER_LAYER
        if layer.input_cells == 1 and layer.inputs >= WIDE_MEAN:  # the pool before it may become a convolution
            size += (DEPTHWISE_TAPS + BYTES_PER_CHANNEL) * layer.inputs
        bookkeeping += RAM_PER_CHANNEL * layer.outputs + RAM_PER_LAYER
        channels = layer.outputs if layer.groups > 1 == layer.inputs else layer.inputs * layer.groups
        read, written = channels * layer.input_cells, layer.outputs * layer.positions
        if layer.positions < layer.input_cells:
            # It needs a padded copy, and starts a stage whose skips hold its output.
            padded = channels * (math.sqrt(layer.input_cells) + 1) ** 2
            peak, skipped = max(peak, padded + max(read, written)), written
        else:
            peak = max(peak, read + written + skipped)
    return Cost(macs, size, peak, bookkeeping)


def measure(model: nn.Module, shape: tuple[int, ...]) -> Cost:
    return total_cost(layer_sizes(model, shape).values())


def _images(costs: Sequence[Cost], shape: tuple[int, ...]) -> int:
    return (IMAGE_COPIES + len(costs)) * math.prod(shape)


def arena_beside_activations(costs: Sequence[Cost], shape: tuple[int, ...]) -> float:
    return sum(cost.bookkeeping for cost in costs) + RAM_FOR_ROUTING + _images(costs, shape)


def arena(costs: Sequence[Cost], shape: tuple[int, ...]) -> float:
    """The arena of these networks' single file. While it loads, it holds its plans instead of its tensors."""
    loading = RAM_FOR_ROUTING + sum(cost.bookkeeping for cost in costs) / 2 - _images(costs, shape)
    return arena_beside_activations(costs, shape) + max(loading, *(cost.activations for cost in costs))
