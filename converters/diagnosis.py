"""Layer by layer: where INT8 loses accuracy, and where a runtime first differs from the simulator."""

import math
from collections.abc import Callable
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor

from moelite.converters import ops
from moelite.converters.capture import file_layout
from moelite.converters.graph import Graph, Node
from moelite.converters.ops import Kernels
from moelite.converters.quantized import QuantizedModel
from moelite.converters.writer import write


class LayerNoise(TypedDict):
    layer: str
    operator: str
    own_decibels: float  # signal to noise if only this layer were INT8
    decibels: float  # with all the layers before it


class LayerDifference(TypedDict):
    layer: str
    operator: str
    differing: int
    largest_steps: int


def _operator(node: Node) -> str:
    return type(node.op).__name__.removeprefix("Integer")


def _decibels(real: Tensor, approximate: Tensor) -> float:
    signal, noise = (float(x.double().square().sum()) for x in (real, real - approximate))
    return round(min(99.0, 10 * math.log10((signal + 1e-60) / (noise + 1e-60))), 1)


@torch.no_grad()
def layer_noise(model: QuantizedModel, inputs: Tensor) -> list[LayerNoise]:
    """For a few float NCHW inputs, a row for each layer that computes something, in their order."""
    twins, rows = dict(zip(model.graph.nodes, model.float_graph.nodes, strict=True)), []

    def on_grid(node: Node, real: Tensor) -> Tensor:
        return model.grids[node].quantise(real).int() - model.grids[node].zero_point

    def compute(node: Node, *pairs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        real = twins[node].real(*(pair[0] for pair in pairs))
        integers = model.compute(node, "xnnpack", *(pair[1] for pair in pairs))
        if pairs and not node.op.keeps_grid:
            own = model.compute(node, "xnnpack", *map(on_grid, node.inputs, (pair[0] for pair in pairs)))
            alone, so_far = (_decibels(real, y * model.grids[node].scale) for y in (own, integers))
            rows.append(LayerNoise(layer=node.layer, operator=_operator(node), own_decibels=alone, decibels=so_far))
        return real, integers

    x = file_layout(inputs.float())
    model.graph.run((x, on_grid(model.graph.input, x)), compute)
    return rows


def layer_differences(
    model: QuantizedModel, x: np.ndarray, run: Callable[[bytes, np.ndarray], list[np.ndarray]], kernels: Kernels
) -> list[LayerDifference]:
    """The layers at which a runtime differs from the simulator; the first is the cause.

    `run(content, x)` gives a file's outputs for a batch. It gets a file in which every layer is an output.
    """
    nodes = [node for node in model.graph.nodes if node.inputs]
    actual = run(write(Graph(model.graph.input, nodes, model.graph.nodes), model.grids), x)
    rows = []
    for node, theirs, ours in zip(nodes, actual, model.simulate_all(x, kernels, nodes), strict=True):
        steps = np.abs(theirs.astype(int) - ours)
        if steps.max() > isinstance(node.op, ops.Softmax):
            differing, largest = int(np.count_nonzero(steps)), int(steps.max())
            rows.append(
                LayerDifference(layer=node.layer, operator=_operator(node), differing=differing, largest_steps=largest)
            )
    return rows
