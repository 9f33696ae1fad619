"""Padding: gather it into the windows, drop the taps that meet nothing else, and write it in a form that TFLite has."""

from dataclasses import replace

from moelite.converters import compose, ops
from moelite.converters.graph import Graph, Node
from moelite.converters.ops import Window
from moelite.converters.ops.windows import is_padded


def fold_pads(graph: Graph) -> Graph:
    def rule(node: Node, shared: set[Node]) -> Node | None:
        if not isinstance(node.op, ops.Conv):
            return None
        pad = node.inputs[0].op
        if not isinstance(pad, ops.Pad) or any(pad.amounts[ops.CHANNELS]):
            return None
        rows, columns = (
            replace(window, before=window.before + before, after=window.after + after)
            for window, (before, after) in zip(node.op.windows, pad.amounts[1:3], strict=True)
        )
        return node.with_inputs(*node.inputs[0].inputs, op=replace(node.op, windows=(rows, columns)))

    return graph.rewrite(rule)


def _live_taps(window: Window, length: int) -> tuple[Window, slice]:
    steps = window.steps(length)
    first = max(0, (window.before - (steps - 1) * window.stride) // window.dilation)
    last = min(window.size - 1, (window.before + length - 1) // window.dilation)
    trimmed = replace(window, size=last - first + 1, before=window.before - first * window.dilation)
    trimmed = trimmed.reaching(length, steps)
    if first > last or trimmed.steps(length) != steps:
        return window, slice(None)
    return trimmed, slice(first, last + 1)


def trim_dead_taps(graph: Graph) -> Graph:
    """On a small map, the outer taps of a kernel only ever meet padding."""

    def rule(node: Node, shared: set[Node]) -> Node | None:
        conv = node.op
        if not isinstance(conv, ops.Conv) or not is_padded(conv.windows):
            return None
        (rows, row_taps), (columns, column_taps) = map(_live_taps, conv.windows, node.inputs[0].shape[1:3])
        trimmed = replace(conv, weight=conv.weight[:, row_taps, column_taps], windows=(rows, columns))
        return node.with_inputs(*node.inputs, op=trimmed)

    return graph.rewrite(rule)


def _never_negative(node: Node) -> bool:
    while node.op.keeps_grid and len(node.inputs) == 1:
        node = node.inputs[0]
    return all(map(_never_negative, node.inputs)) if node.op.keeps_grid else node.clamp[0] == 0


def lower_padding(graph: Graph) -> Graph:
    def rule(node: Node, shared: set[Node]) -> Node | None:
        op = node.op
        if not isinstance(op, ops.Conv | ops.MaxPool) or not is_padded(op.windows):
            return None
        (source,) = node.inputs
        if all(map(Window.is_same, op.windows, source.shape[1:3])):
            return None
        amounts = {axis: (window.before, window.after) for axis, window in enumerate(op.windows, start=1)}
        if isinstance(op, ops.Conv) or _never_negative(source):
            source = compose.pad(source, amounts)
        else:  # a zero could win the maximum; a copy of the edge cannot change it
            for axis, (before, after) in amounts.items():
                last = source.shape[axis] - 1
                source = compose.take(source, axis, [0] * before + list(range(last + 1)) + [last] * after)
        return node.with_inputs(source, op=replace(op, windows=(op.windows[0].unpadded(), op.windows[1].unpadded())))

    return graph.rewrite(rule)
