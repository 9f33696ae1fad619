"""Give each tensor its grid."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from moelite.converters.graph import Graph, Node
from moelite.converters.grid import Grid, Interval
from moelite.converters.observe import Extremes
from moelite.converters.ops import Site

Grids = dict[Node, Grid]
TAIL, DECAY_SAMPLE = 256, 16
# Only each image's largest value in a channel is seen; its neighbours are clipped with it.
CLIPPING_WEIGHT = 8.0


def sharing_groups(graph: Graph) -> dict[Node, Node]:
    """For each node, the one that stands for all with which it must share a grid."""
    parents = {node: node for node in graph.nodes}

    def root(node: Node) -> Node:
        while parents[node] is not node:
            node = parents[node]
        return node

    for node in graph.nodes:
        if node.op.keeps_grid:
            leader = root(node.inputs[0])
            for member in (node, *node.inputs[1:]):
                parents[root(member)] = leader
    return {node: root(node) for node in graph.nodes}


def site_of(node: Node, grids: Mapping[Node, Grid]) -> Site:
    shapes = tuple(source.shape for source in node.inputs)
    return Site(tuple(grids[source] for source in node.inputs), grids[node], node.clamp, shapes)


def _tail(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The largest values, largest first, and none below zero."""
    values = np.concatenate([part.ravel() for part in parts])
    if len(values) > TAIL:
        values = np.partition(values, -TAIL)[-TAIL:]
    return np.maximum(np.sort(values)[::-1], 0).astype(np.float64)


def _best_end(tail: np.ndarray, other_end: float, count: int, clip: bool) -> float:
    """The end of the range at which clipping and rounding together cost least.

    New inputs will pass the largest value seen, so the tail is continued as an exponential one.
    """
    decay = float(np.mean(tail[:DECAY_SAMPLE] - tail[:DECAY_SAMPLE][-1])) + 1e-30
    ends = np.concatenate([tail[0] + decay * np.arange(0, 6, 0.25), tail if clip else []])
    beyond = np.maximum(tail - ends[:, None], 0)
    unseen = 2 * decay**2 * np.exp(np.minimum(tail[0] - ends, 0) / decay)
    rounding = count * ((ends + other_end) / 255) ** 2 / 12
    return float(ends[np.argmin(CLIPPING_WEIGHT * ((beyond**2).sum(1) + unseen) + rounding)])


def _range(observed: Sequence[Extremes], clamp: Interval, clip: bool) -> Interval:
    highs, lows = _tail([part.highs for part in observed]), _tail([part.lows for part in observed])
    high, low, count = float(highs[0]), float(lows[0]), sum(part.count for part in observed)
    if high == low == 0:  # never seen alive, so any range will do
        high = low = 1.0
    else:
        high, low = _best_end(highs, low, count, clip), _best_end(lows, high, count, clip)
    return max(clamp[0], -low), min(clamp[1], high)


def choose_grids(graph: Graph, extremes: Mapping[Node, Extremes], given: Mapping[Node, Grid]) -> Grids:
    groups = sharing_groups(graph)
    sources = defaultdict(list)
    for node in extremes:
        sources[groups[node]].append(node)
    chosen = {groups[node]: grid for node, grid in given.items()}
    unclipped = {groups[node] for node in graph.outputs}  # the largest output is the answer
    for group, members in sources.items():
        if group not in chosen:
            clamp = min(node.clamp[0] for node in members), max(node.clamp[1] for node in members)
            observed = _range([extremes[node] for node in members], clamp, clip=group not in unclipped)
            chosen[group] = group.op.fixed_grid or Grid.covering(*observed)
    return {node: chosen[groups[node]] for node in graph.nodes}


def pinned_groups(graph: Graph, given: Mapping[Node, Grid]) -> set[Node]:
    """The groups whose grid an operator or the caller has fixed."""
    groups = sharing_groups(graph)
    return {groups[node] for node in graph.nodes if node.op.fixed_grid or node in given}


def widen_for_runtimes(graph: Graph, grids: Grids, pinned: set[Node]) -> Grids:
    """Raise the scales that are too small beside their neighbours' for the kernels to take. Few models have any."""
    groups, grids = sharing_groups(graph), dict(grids)
    readers = Counter(groups[source] for node in graph.nodes if not node.op.keeps_grid for source in set(node.inputs))
    readers.update(groups[node] for node in graph.outputs)
    for _ in graph.nodes:
        raised: Grids = {}
        for node in graph.nodes:
            for_inputs, for_output = node.op.smallest_scales(site_of(node, grids))
            floors = [(node, for_output), *((source, node.op.smallest_input_scale) for source in node.inputs)]
            # Staying in XNNPACK is not worth coarsening a tensor that others read.
            floors += [(source, for_inputs) for source in node.inputs if readers[groups[source]] == 1]
            for tensor, least in floors:
                group = groups[tensor]
                grid = raised.get(group, grids[group])
                if grid.scale < least and group not in pinned:
                    wider = grid.widened(1.01 * least, group.limits)
                    if wider.scale > 1.001 * grid.scale:
                        raised[group] = wider
        if not raised:
            break
        grids = {node: raised.get(groups[node], grid) for node, grid in grids.items()}
    return grids
