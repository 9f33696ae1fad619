"""Rewrite the operators that the Edge TPU lacks, where others can do their work."""

from dataclasses import replace

from moelite.converters import compose, ops
from moelite.converters.graph import Graph, Node
from moelite.converters.ops import CHANNELS


def _group_by_group(node: Node, conv: ops.Conv) -> Node:
    width = conv.weight.shape[3]
    parts = [
        node.with_inputs(
            compose.narrow(node.inputs[0], CHANNELS, group * width, width),
            op=replace(conv, weight=weight, bias=bias, groups=1),
        )
        for group, (weight, bias) in enumerate(
            zip(conv.weight.chunk(conv.groups), conv.bias.chunk(conv.groups), strict=True)
        )
    ]
    return compose.concat(parts, CHANNELS)


def _undilated(conv: ops.Conv) -> ops.Conv:
    rows, columns = conv.windows
    weight = conv.weight.new_zeros(len(conv.weight), rows.span, columns.span, conv.weight.shape[3])
    weight[:, :: rows.dilation, :: columns.dilation] = conv.weight
    rows, columns = (replace(window, size=window.span, dilation=1) for window in conv.windows)
    return replace(conv, weight=weight, windows=(rows, columns))


def _with_equal_dilation(node: Node, shared: set[Node]) -> Node | None:
    if isinstance(node.op, ops.Conv) and node.op.windows[0].dilation != node.op.windows[1].dilation:
        return node.with_inputs(*node.inputs, op=_undilated(node.op))
    return None


def _with_known_operators(node: Node, shared: set[Node]) -> Node | None:
    if isinstance(node.op, ops.LeakyRelu):
        return compose.leaky(node.inputs[0], node.op.slope)
    if isinstance(node.op, ops.Conv) and node.op.groups > 1 and not node.op.is_depthwise:
        return _group_by_group(node, node.op)
    return None


def lower_for_coral(graph: Graph) -> Graph:
    return graph.rewrite(_with_equal_dilation).rewrite(_with_known_operators)
