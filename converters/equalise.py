"""Cross-layer equalisation: enlarge the quiet channels of a tensor, and shrink the weights that read them."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from moelite.converters import ops
from moelite.converters.graph import Graph, Node
from moelite.converters.grid import RELU, UNBOUNDED
from moelite.converters.observe import Observations
from moelite.converters.scales import sharing_groups

LARGEST_GAIN = 16.0
# Of a channel's shortfall, in the exponent. Half, as what the values gain in precision, the weights may lose.
STRENGTH = 0.5


def _passes_gains(node: Node) -> bool:
    match node.op:
        case ops.Concat(axis=axis) | ops.Slice(axis=axis):
            return axis == ops.CHANNELS or len(node.inputs) == 1
        case ops.Pad(amounts=amounts):
            return not any(amounts[ops.CHANNELS])
    return node.op.keeps_grid and node.op.per_channel


def _absorbed(graph: Graph) -> set[Node]:
    """The nodes whose every path ends in convolutions, whose weights can undo a gain."""
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        users = graph.users[node]
        if all(user and (isinstance(user.op, ops.Conv) or (_passes_gains(user) and user in found)) for user in users):
            found.add(node)
    return found


def _carried(node: Node, gains: dict[Node, Tensor]) -> Tensor:
    parts = [gains.get(source, torch.ones(source.shape[-1])) for source in node.inputs]
    if isinstance(node.op, ops.Concat | ops.Slice) and node.op.axis == ops.CHANNELS:
        return node.op.real(*(part.view(1, 1, 1, -1) for part in parts)).flatten()
    return parts[0]


def equalise(graph: Graph, seen: Observations) -> None:
    """Rescale the graph's weights and the observations in place. The outputs stay the same."""
    absorbed, groups = _absorbed(graph), sharing_groups(graph)
    ends = {node: (np.maximum(e.highs.max(0), 0), np.maximum(e.lows.max(0), 0)) for node, e in seen.extremes.items()}
    reach: dict[Node, np.ndarray] = {}
    for node, (highs, lows) in ends.items():
        reach[groups[node]] = np.maximum(reach.get(groups[node], 0), [highs.max(), lows.max()])

    gains: dict[Node, Tensor] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Conv):
            if (source := node.inputs[0]) in gains:
                node.op = replace(node.op, weight=node.op.weight / node.op.per_weight(gains[source]))
            if node in absorbed and node.clamp in (UNBOUNDED, RELU):
                high, low = np.maximum(reach[groups[node]], 1e-30)
                used = torch.from_numpy(np.maximum(ends[node][0] / high, ends[node][1] / low)).float()
                gains[node] = gain = used.pow(-STRENGTH).clamp(max=LARGEST_GAIN)
                node.op = node.op.then(gain, torch.zeros(()))
                extremes = seen.extremes[node]
                extremes.highs, extremes.lows = extremes.highs * gain.numpy(), extremes.lows * gain.numpy()
        elif any(source in gains for source in node.inputs):
            gains[node] = _carried(node, gains)
        if node in gains and node in seen.means:
            seen.means[node] = seen.means[node] * gains[node]
