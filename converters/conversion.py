"""From a float model to an integer one: capture, lower, calibrate, freeze."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from moelite.converters.capture import WAY_OUT, capture
from moelite.converters.equalise import equalise
from moelite.converters.errors import ConversionError
from moelite.converters.graph import Graph, Node
from moelite.converters.grid import Grid
from moelite.converters.observe import Calibration, observe, read_batches
from moelite.converters.ops import Conv
from moelite.converters.passes import Profile, lower
from moelite.converters.quantized import QuantizedModel
from moelite.converters.scales import Grids, choose_grids, pinned_groups, site_of, widen_for_runtimes
from moelite.converters.verify import verify

# Of the output's size. Rewrites change the last bits, and an untrained deep network magnifies that.
FLOAT_TOLERANCE = 0.05


@dataclass(frozen=True)
class CalibratedModel:
    """The file's graph with float weights, and a grid for each tensor."""

    graph: Graph
    grids: Grids
    pinned: set[Node]
    means: Mapping[Node, Tensor]
    profile: Profile

    def freeze(self) -> QuantizedModel:
        grids = widen_for_runtimes(self.graph, self.grids, self.pinned)
        graph, new = self.graph.with_ops(
            {
                node: node.op.frozen(site_of(node, grids), self.means.get(node.inputs[0]))
                for node in self.graph.nodes
                if isinstance(node.op, Conv)
            }
        )
        grids = {new[node]: grid for node, grid in grids.items()}
        verify(graph, grids, self.profile)
        return QuantizedModel(graph, grids, self.profile, self.graph)


def calibrate(
    model: nn.Module,
    calibration: Calibration,
    profile: Profile = "cpu",
    input_grid: Grid | None = None,
    output_grid: Grid | None = None,
) -> CalibratedModel:
    """All of `convert` but the rounding of the weights; quantisation-aware training starts from this."""
    batches = read_batches(calibration)
    first = next(batches, None)
    if first is None:
        raise ConversionError("The calibration data is empty.")
    graph, expected = capture(model, first[:1].float().cpu())
    graph = lower(graph, profile)
    seen = observe(graph, itertools.chain([first], batches))
    for ours, theirs in zip(seen.first_outputs, expected, strict=True):
        if not (ours - theirs).double().norm() <= FLOAT_TOLERANCE * theirs.double().norm() + 1e-4:
            raise ConversionError(f"The captured graph does not compute what the model does. {WAY_OUT}")
    equalise(graph, seen)
    given = {graph.input: input_grid} if input_grid else {}
    given |= dict.fromkeys(graph.outputs, output_grid) if output_grid else {}
    grids = choose_grids(graph, seen.extremes, given)
    return CalibratedModel(graph, grids, pinned_groups(graph, given), seen.means, profile)


def convert(
    model: nn.Module,
    calibration: Calibration,
    profile: Profile = "cpu",
    input_grid: Grid | None = None,
    output_grid: Grid | None = None,
) -> QuantizedModel:
    """Convert a float model to a fully INT8 one, leaving it unchanged.

    `calibration` is a float NCHW tensor of typical inputs, or an iterable of such batches. The grids of the
    input and the outputs are chosen from that data, unless they are given.
    """
    return calibrate(model, calibration, profile, input_grid, output_grid).freeze()
