"""Channel shuffles and splits: read the channels where they were made, and reorder the weights instead."""

from dataclasses import replace
from functools import cache

import torch

from moelite.converters import compose, ops
from moelite.converters.graph import Graph, Node
from moelite.converters.ops import CHANNELS

Origin = tuple[Node, int]


def _takes_channels(node: Node) -> bool:
    return isinstance(node.op, ops.Take) and node.op.axis == CHANNELS


def _joins_channels(node: Node) -> bool:
    return isinstance(node.op, ops.Concat) and node.op.axis == CHANNELS


def fold_channel_moves(graph: Graph) -> Graph:
    @cache
    def is_moved(node: Node) -> bool:
        return _takes_channels(node) or (_joins_channels(node) and any(map(is_moved, node.inputs)))

    @cache
    def origins(node: Node) -> list[Origin]:
        if isinstance(node.op, ops.Take) and _takes_channels(node):
            source = origins(node.inputs[0])
            return [source[channel] for channel in node.op.positions]
        if _joins_channels(node):
            return [origin for part in node.inputs for origin in origins(part)]
        return [(node, channel) for channel in range(node.shape[CHANNELS])]

    @cache
    def gathered(node: Node) -> tuple[Node, list[int]]:
        """One slice of each origin, side by side, and where each of the node's channels lies in them."""
        used: dict[Node, list[int]] = {}
        for origin, channel in origins(node):
            used.setdefault(origin, []).append(channel)
        parts, offsets, width = [], {}, 0
        for origin, channels in used.items():
            parts.append(compose.narrow(origin, CHANNELS, min(channels), max(channels) - min(channels) + 1))
            offsets[origin] = width - min(channels)
            width += parts[-1].shape[CHANNELS]
        return compose.concat(parts, CHANNELS), [offsets[origin] + channel for origin, channel in origins(node)]

    def rule(node: Node, shared: set[Node]) -> Node | None:
        op = node.op
        if len(node.inputs) != 1 or _takes_channels(node) or not is_moved(node.inputs[0]):
            return None
        source, places = gathered(node.inputs[0])
        width, index = source.shape[CHANNELS], torch.tensor(places)
        if isinstance(op, ops.Conv) and op.groups == 1:
            weight = op.weight.new_zeros(*op.weight.shape[:3], width).index_add_(3, index, op.weight)
            return node.with_inputs(source, op=replace(op, weight=weight))
        if sorted(places) != list(range(width)):
            return None
        # A step that treats each channel alone runs before the shuffle, which then meets the next reader.
        back = index.argsort()
        if isinstance(op, ops.Conv) and op.groups == len(op.weight) == width:
            op = replace(op, weight=op.weight[back], bias=op.bias[back])
        elif isinstance(op, ops.Affine):
            op = ops.Affine(op.gain.expand(width)[back], op.shift.expand(width)[back])
        elif not op.per_channel:
            return None
        return compose.take(node.with_inputs(source, op=op), CHANNELS, places)

    return graph.rewrite(rule)
