"""The file's graph as a trainable module, with a fake quantiser on each of its tensors."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from moelite.converters import ops
from moelite.converters.capture import file_layout
from moelite.converters.conversion import CalibratedModel
from moelite.converters.graph import Node
from moelite.converters.grid import UNBOUNDED, Grid
from moelite.converters.ops.convolution import weight_scales
from moelite.converters.quantized import QuantizedModel
from moelite.converters.scales import sharing_groups

IMAGES_FOR_ERROR = 8


def _round_through(steps: Tensor) -> Tensor:
    return steps + (steps.round() - steps).detach()


def fake_quantise(x: Tensor, scale: Tensor, zero_point: int = 0) -> Tensor:
    """Round to the grid and back. The gradient passes straight through the rounding, and not past the ends."""
    return _round_through((x / scale).clamp(-128 - zero_point, 127 - zero_point)) * scale


def _relative_error(x: Tensor, quantised: Tensor, scale: Tensor) -> Tensor:
    """With the integers held still, so that the gradient moves values and scale towards each other."""
    return (x - (quantised / scale).detach() * scale).square().mean() / (x.detach().square().mean() + 1e-20)


class FakeQuantModel(nn.Module):
    """Takes float NCHW batches. Weights, biases and the free scales are trained; zero points stay as calibrated."""

    initial_scales: Tensor
    is_free: Tensor

    def __init__(self, calibrated: CalibratedModel) -> None:
        super().__init__()
        self.calibrated = calibrated
        graph = calibrated.graph
        convolutions = {node: node.op for node in graph.nodes if isinstance(node.op, ops.Conv)}
        self._layer = {node: place for place, node in enumerate(convolutions)}
        self.weights = nn.ParameterList(op.weight.detach().clone() for op in convolutions.values())
        self.biases = nn.ParameterList(op.bias.detach().clone() for op in convolutions.values())

        groups = sharing_groups(graph)
        leaders = {leader: place for place, leader in enumerate(dict.fromkeys(groups.values()))}
        self._group = {node: leaders[leader] for node, leader in groups.items()}
        free = [leader not in calibrated.pinned and leader.limits == UNBOUNDED for leader in leaders]
        self.register_buffer("initial_scales", torch.tensor([calibrated.grids[leader].scale for leader in leaders]))
        self.register_buffer("is_free", torch.tensor(free))
        self.log_stretch = nn.Parameter(torch.zeros(len(leaders)))
        self.error = torch.zeros(())  # of the last forward pass: the mean relative squared error of all tensors

    def scales(self) -> Tensor:
        return self.initial_scales * (self.log_stretch * self.is_free).exp()

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, ...]:
        scales, errors = self.scales().unbind(), []

        def on_grid(node: Node, real: Tensor) -> Tensor:
            scale = scales[self._group[node]]
            quantised = fake_quantise(real, scale, self.calibrated.grids[node].zero_point)
            errors.append(_relative_error(real[:IMAGES_FOR_ERROR], quantised[:IMAGES_FOR_ERROR], scale))
            return quantised

        def compute(node: Node, *inputs: Tensor) -> Tensor:
            if isinstance(node.op, ops.Conv):
                weight, bias = self.weights[self._layer[node]], self.biases[self._layer[node]]
                with torch.no_grad():
                    around = scales[self._group[node.inputs[0]]], scales[self._group[node]]
                    scale = weight_scales(weight.abs().amax((1, 2, 3)), bias, *around).view(-1, 1, 1, 1)
                rounded = _round_through(weight / scale) * scale
                errors.append(_relative_error(weight, rounded, scale))
                real = node.op.convolve(inputs[0], rounded, bias)
            elif isinstance(node.op, ops.Constant):
                real = node.op.value.to(x.device, copy=True)  # it was made in inference mode
            else:
                real = node.op.real(*inputs)
            if node.op.keeps_grid:
                return real
            return on_grid(node, real if node.clamp == UNBOUNDED else real.clamp(*node.clamp))

        graph = self.calibrated.graph
        outputs = graph.run(on_grid(graph.input, file_layout(x)), compute)
        self.error = torch.stack(errors).mean()
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @torch.no_grad()
    def freeze(self) -> QuantizedModel:
        """The integer model, with the weights and scales as trained."""
        old, scales = self.calibrated, self.scales().tolist()
        trained = {
            node: replace(node.op, weight=self.weights[at].cpu().clone(), bias=self.biases[at].cpu().clone())
            for node, at in self._layer.items()
            if isinstance(node.op, ops.Conv)
        }
        graph, new = old.graph.with_ops(trained)
        grids = {new[node]: Grid(scales[self._group[node]], grid.zero_point) for node, grid in old.grids.items()}
        return CalibratedModel(graph, grids, {new[node] for node in old.pinned}, {}, old.profile).freeze()
