"""Forms that XNNPACK runs faster. It works along the channel axis, and moving pixels onto that axis is free."""

from dataclasses import replace

from moelite.converters import compose, ops
from moelite.converters.graph import Graph, Node
from moelite.converters.ops import Window

CHANNELS_PER_STEP = 8  # of its int8 matrix kernels
DEPTHWISE_TAPS, WIDE_MEAN = 9, 256


def _steps(taps: int, channels: int) -> int:
    return taps * -(-channels // CHANNELS_PER_STEP)


def fold_strides(graph: Graph) -> Graph:
    """A first layer of stride 2 reads pairs of RGB pixels as six channels, with about half the taps."""

    def rule(node: Node, shared: set[Node]) -> Node | None:
        conv = node.op
        if not isinstance(conv, ops.Conv) or conv.groups > 1 or conv.windows[1].dilation > 1:
            return None
        (rows, columns), (_, height, width, channels) = conv.windows, node.inputs[0].shape
        stride, lead = columns.stride, -columns.before % columns.stride
        taps, folded_width = -(-(lead + columns.size) // stride), -(-width // stride)
        window = Window(taps, before=(columns.before + lead) // stride).reaching(folded_width, node.shape[2])
        quicker = _steps(taps, stride * channels) < _steps(columns.size, channels)
        if channels >= CHANNELS_PER_STEP or not quicker or window.steps(folded_width) != node.shape[2]:
            return None
        weight = conv.weight.new_zeros(*conv.weight.shape[:2], taps * stride, channels)
        weight[:, :, lead : lead + columns.size] = conv.weight
        source = compose.pad(node.inputs[0], {2: (0, -width % stride)})
        source = compose.reshape(source, (1, height, folded_width, stride * channels))
        weight = weight.view(*weight.shape[:2], taps, -1)
        return node.with_inputs(source, op=replace(conv, weight=weight, windows=(rows, window)))

    return graph.rewrite(rule)


def pad_whole_rows(graph: Graph) -> Graph:
    """A convolution takes its padding in, but before a pool it is copied pixel by pixel."""

    def rule(node: Node, shared: set[Node]) -> Node | None:
        if not isinstance(node.op, ops.MaxPool) or not isinstance(pad := node.inputs[0].op, ops.Pad):
            return None
        return node.with_inputs(node.inputs[0].with_inputs(*node.inputs[0].inputs, op=ops.RowPad(pad.amounts)))

    return graph.rewrite(rule)


def convolve_small_means(graph: Graph) -> Graph:
    """On a small, wide map, MEAN takes three times as long as a depthwise convolution does."""

    def rule(node: Node, shared: set[Node]) -> Node | None:
        if not isinstance(node.op, ops.Mean):
            return None
        _, height, width, channels = node.inputs[0].shape
        if height * width > DEPTHWISE_TAPS or channels < WIDE_MEAN:
            return None
        return compose.window_sum(node.inputs[0], (Window(height), Window(width)), 1 / (height * width))

    return graph.rewrite(rule)
