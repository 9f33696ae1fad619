"""An average pool and a 1×1 convolution commute: run whichever shrinks the tensor first."""

from dataclasses import replace

import torch

from moelite.converters import compose, ops
from moelite.converters.graph import Graph, Node
from moelite.converters.grid import UNBOUNDED
from moelite.converters.ops.convolution import POINTWISE
from moelite.converters.ops.windows import is_padded


def _is_pool(op: ops.Conv) -> bool:
    return (
        op.is_depthwise
        and len(op.weight) == op.groups
        and not op.bias.any()
        and bool((op.weight == op.weight[0]).all())
    )


def _is_pointwise(op: ops.Conv) -> bool:
    return op.windows == POINTWISE and op.groups == 1


def reorder_pools(graph: Graph) -> Graph:
    def rule(node: Node, shared: set[Node]) -> Node | None:
        if not isinstance(second := node.op, ops.Conv) or not isinstance(first := node.inputs[0].op, ops.Conv):
            return None
        (middle,), (source,) = node.inputs, node.inputs[0].inputs
        if middle in shared or middle.clamp != UNBOUNDED or node.clamp != UNBOUNDED:
            return None
        if _is_pointwise(first) and node.shape != middle.shape and not is_padded(second.windows) and _is_pool(second):
            taps = second.weight[0, :, :, 0]
            pooled = compose.depthwise(source, taps, second.windows)
            return middle.with_inputs(pooled, op=replace(first, bias=first.bias * taps.sum()))
        if (
            _is_pointwise(second)
            and middle.shape == source.shape
            and node.shape[3] < middle.shape[3]
            and _is_pool(first)
        ):
            mixed = node.with_inputs(source, op=replace(second, bias=torch.zeros_like(second.bias)))
            return compose.affine(compose.depthwise(mixed, first.weight[0, :, :, 0], first.windows), shift=second.bias)
        return None

    return graph.rewrite(rule)
