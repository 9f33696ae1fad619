"""Write any choice of positions with the few moves that every runtime has."""

import itertools
import math

import torch

from moelite.converters import compose, ops
from moelite.converters.graph import Graph, Node

MOST_CHANNEL_RUNS = 8  # beyond this, one convolution with weights of 0 and 1 is quicker than the slices
MOST_PARTS = 5  # of one concatenation in XNNPACK


def merge_reshapes(graph: Graph) -> Graph:
    def rule(node: Node, shared: set[Node]) -> Node | None:
        if isinstance(node.op, ops.Reshape) and isinstance(node.inputs[0].op, ops.Reshape):
            return compose.reshape(node.inputs[0].inputs[0], node.shape)
        return None

    return graph.rewrite(rule)


def _runs(positions: tuple[int, ...]) -> list[tuple[int, int]]:
    """The start and length of each stretch of neighbours."""
    stretches = (list(run) for _, run in itertools.groupby(enumerate(positions), lambda item: item[1] - item[0]))
    return [(stretch[0][1], len(stretch)) for stretch in stretches]


def _take(source: Node, take: ops.Take) -> Node:
    axis, positions = take.axis, take.positions
    length, count, runs = source.shape[axis], len(positions), _runs(positions)
    outer, inner = math.prod(source.shape[:axis]), math.prod(source.shape[axis + 1 :])
    if len(runs) > 2:
        copies, step = count // length, positions[1] - positions[0]
        if positions == tuple(place for place in range(length) for _ in range(copies)):
            return compose.concat([compose.reshape(source, (1, outer, length, inner))] * copies, 3)
        if axis != ops.CHANNELS and step > 1 and positions == tuple(range(positions[0], positions[-1] + 1, step)):
            kept = min(count * step, length - positions[0])
            blocks = compose.pad(compose.narrow(source, axis, positions[0], kept), {axis: (0, count * step - kept)})
            return compose.narrow(compose.reshape(blocks, (1, outer, count, step * inner)), 3, 0, inner)
    if axis == ops.CHANNELS and len(set(runs)) > MOST_CHANNEL_RUNS:
        choice = torch.zeros(count, 1, 1, length)
        choice[torch.arange(count), 0, 0, positions] = 1
        return Node(ops.Conv(choice, torch.zeros(count)), source)
    slices = {run: compose.narrow(source, axis, *run) for run in runs}
    return compose.concat([slices[run] for run in runs], axis)


def lower_takes(graph: Graph) -> Graph:
    def rule(node: Node, shared: set[Node]) -> Node | None:
        return compose.reshape(_take(node.inputs[0], node.op), node.shape) if isinstance(node.op, ops.Take) else None

    return graph.rewrite(rule)


def narrow_concats(graph: Graph) -> Graph:
    """Join few parts at a time, and extend an earlier concatenation where there is one, as in a dense block."""
    joined: dict[tuple[int, tuple[Node, ...]], Node] = {}

    def rule(node: Node, shared: set[Node]) -> Node | None:
        if not isinstance(node.op, ops.Concat):
            return None
        axis, parts = node.op.axis, list(node.inputs)
        if earlier := joined.get((axis, node.inputs[:-1])):
            parts = [earlier, parts[-1]]
        while len(parts) > MOST_PARTS:
            parts = [compose.concat(parts[at : at + MOST_PARTS], axis) for at in range(0, len(parts), MOST_PARTS)]
        return joined.setdefault((axis, node.inputs), compose.concat(parts, axis))

    return graph.rewrite(rule)
