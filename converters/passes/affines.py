"""BatchNorm, arithmetic with constants and clamps: fold them into their neighbours, and write what is left."""

from dataclasses import replace

import torch

from moelite.converters import ops
from moelite.converters.graph import Graph, Node
from moelite.converters.grid import RELU, UNBOUNDED, Interval
from moelite.converters.ops.windows import is_padded


def _is_scalar(op: ops.Affine) -> bool:
    return op.gain.numel() == op.shift.numel() == 1


def _into_producer(op: ops.Affine, clamp: Interval, source: Node, shared: set[Node]) -> Node | None:
    """`source` with the affine step built in, if it can take it."""
    if source in shared:
        return None
    if source.op.keeps_grid:
        return _through_movement(op, clamp, source, shared)
    if source.clamp != UNBOUNDED:
        # A positive gain passes a clamp, and takes its bounds along.
        if op.shift.any() or op.gain.min() <= 0 or (op.gain.numel() > 1 and source.clamp != RELU):
            return None
        gain = float(op.gain[0])
        clamp = max(clamp[0], source.clamp[0] * gain), min(clamp[1], source.clamp[1] * gain)
    merged: ops.Op
    if source.op.takes_clamp and op.is_identity:
        merged = source.op
    elif isinstance(source.op, ops.Conv):
        merged = source.op.then(op.gain, op.shift)
    elif isinstance(source.op, ops.Affine):
        merged = ops.Affine(source.op.gain * op.gain, source.op.shift * op.gain + op.shift)
    else:
        return None
    return Node(merged, *source.inputs, clamp=clamp, layer=source.layer)


def _through_movement(op: ops.Affine, clamp: Interval, source: Node, shared: set[Node]) -> Node | None:
    match source.op:
        case ops.MaxPool():
            commutes = bool(op.gain.min() > 0)
        case ops.Reshape() | ops.Concat():
            commutes = _is_scalar(op) or source.shape[-1] == source.inputs[0].shape[-1]
        case ops.Transpose():
            commutes = _is_scalar(op)
        case _:
            commutes = False
    if not commutes or any(part in shared for part in source.inputs):
        return None
    parts = [folded for part in source.inputs if (folded := _into_producer(op, clamp, part, shared))]
    return source.with_inputs(*parts) if len(parts) == len(source.inputs) else None


def _into_reader(node: Node, conv: ops.Conv) -> Node | None:
    (source,) = node.inputs
    step = source.op
    # Padding is added after the shift, so a shift cannot pass it.
    if not isinstance(step, ops.Affine) or source.clamp != UNBOUNDED or (is_padded(conv.windows) and step.shift.any()):
        return None
    bias = conv.bias + (conv.weight * conv.per_weight(step.shift)).sum((1, 2, 3))
    return node.with_inputs(
        *source.inputs, op=replace(conv, weight=conv.weight * conv.per_weight(step.gain), bias=bias)
    )


def fold_affines(graph: Graph) -> Graph:
    def rule(node: Node, shared: set[Node]) -> Node | None:
        if isinstance(node.op, ops.Conv):
            return _into_reader(node, node.op)
        if not isinstance(node.op, ops.Affine):
            return None
        if node.clamp == UNBOUNDED and node.op.is_identity:
            return node.inputs[0]
        return _into_producer(node.op, node.clamp, node.inputs[0], shared)

    return graph.rewrite(rule)


def lower_affines(graph: Graph) -> Graph:
    def rule(node: Node, shared: set[Node]) -> Node | None:
        op = node.op
        if not isinstance(op, ops.Affine):
            return None
        (source,) = node.inputs
        scalar_shape = (1,) * len(node.shape)
        if _is_scalar(op) and op.shift == 0:
            return node.with_inputs(source, Node(ops.Constant(op.gain.view(scalar_shape))), op=ops.Mul())
        if _is_scalar(op) and op.gain == 1:
            return node.with_inputs(source, Node(ops.Constant(op.shift.view(scalar_shape))), op=ops.Add())
        channels = node.shape[3]
        weight = op.gain.expand(channels).reshape(-1, 1, 1, 1).contiguous()
        return node.with_inputs(source, op=ops.Conv(weight, op.shift + torch.zeros(channels), groups=channels))

    return graph.rewrite(rule)
