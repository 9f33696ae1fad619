"""A converted model: its file, and the simulator that predicts the runtime's integers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from moelite.converters.arithmetic import round_away
from moelite.converters.capture import file_layout
from moelite.converters.errors import ConversionError
from moelite.converters.graph import Graph, Node
from moelite.converters.grid import Grid
from moelite.converters.ops import Kernels, Reshape, Softmax, Transpose
from moelite.converters.passes import Profile
from moelite.converters.scales import Grids, site_of
from moelite.converters.writer import write

VALUES_PER_CHUNK = 1 << 19


@dataclass(frozen=True)
class QuantizedModel:
    graph: Graph
    grids: Grids
    profile: Profile
    float_graph: Graph  # node for node, before the weights were rounded

    @property
    def input_grid(self) -> Grid:
        return self.grids[self.graph.input]

    @property
    def output_grids(self) -> list[Grid]:
        return [self.grids[node] for node in self.graph.outputs]

    @property
    def macs(self) -> int:
        return self.graph.macs

    @property
    def distinct_kernels(self) -> list[Kernels]:
        """The kernel sets to simulate. On this model, the others give what "reference" gives."""
        return sorted({"xnnpack", "reference"}.union(*(node.op.own_kernels for node in self.graph.nodes)))  # type: ignore[arg-type]

    @property
    def slack(self) -> list[int]:
        """By how many steps a runtime may differ from the simulator, for each output."""

        def origin(node: Node) -> Node:
            return origin(node.inputs[0]) if isinstance(node.op, Reshape | Transpose) else node

        return [int(isinstance(origin(node).op, Softmax)) for node in self.graph.outputs]

    def to_bytes(self) -> bytes:
        return write(self.graph, self.grids)

    def save(self, path: str | Path) -> None:
        """Write the .tflite file: batch 1, channels last, int8 in and out."""
        Path(path).write_bytes(self.to_bytes())

    def quantize(self, inputs: Tensor) -> np.ndarray:
        """A float NCHW batch as the file's int8 NHWC input."""
        return self.input_grid.quantise(file_layout(inputs.detach().cpu().float())).contiguous().numpy()

    def simulate(self, x: np.ndarray, kernels: Kernels = "xnnpack") -> np.ndarray | tuple[np.ndarray, ...]:
        """The int8 output that the named kernels give for an int8 NHWC batch; a tuple if there are several."""
        outputs = self.simulate_all(x, kernels)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def simulate_all(
        self, x: np.ndarray, kernels: Kernels = "xnnpack", nodes: Sequence[Node] | None = None
    ) -> list[np.ndarray]:
        """As `simulate`, but always a list: of the outputs, or of any nodes of the graph."""
        if kernels not in get_args(Kernels):
            raise ConversionError(f"There are no kernels '{kernels}'. They are: {', '.join(get_args(Kernels))}.")
        x, wanted = np.asarray(x), self.graph.input.shape[1:]
        if x.dtype != np.int8 or x.shape[1:] != wanted:
            raise ConversionError(f"The input must be an int8 batch of {wanted}, not {x.dtype} of shape {x.shape}.")
        graph = self.graph if nodes is None else Graph(self.graph.input, nodes)
        results = [np.empty((len(x), *node.shape[1:]), np.int8) for node in graph.outputs]
        size = max(1, VALUES_PER_CHUNK // max(math.prod(node.shape) for node in graph.nodes))
        for start in range(0, len(x), size):
            chunk = torch.from_numpy(x[start : start + size].astype(np.int32)) - self.input_grid.zero_point
            outputs = graph.run(chunk, lambda node, *inputs: self.compute(node, kernels, *inputs))
            for result, output, node in zip(results, outputs, graph.outputs, strict=True):
                result[start : start + size] = output.numpy() + self.grids[node].zero_point
        return results

    def compute(self, node: Node, kernels: Kernels, *inputs: Tensor) -> Tensor:
        """One node's integers. They and the inputs are relative to their zero points."""
        site = site_of(node, self.grids)
        low, high = -128 - site.output.zero_point, 127 - site.output.zero_point
        if site.activation != "NONE":
            low = 0
        if site.activation == "RELU6":
            high = min(high, int(round_away(torch.tensor(min(6 / site.output.scale, 255.0)))))
        return node.op.integer(site, kernels, *inputs).clamp(low, high).int()
