"""The rules that an integer graph must meet before it is written."""

import math
from collections.abc import Iterator

from moelite.converters import ops
from moelite.converters.errors import UnsupportedLayerError
from moelite.converters.graph import Graph, Node
from moelite.converters.ops import Site, Window
from moelite.converters.ops.windows import is_padded
from moelite.converters.passes import Profile
from moelite.converters.passes.softmax import is_final
from moelite.converters.scales import Grids, site_of

LARGEST_WEIGHT_SUM = (2**31 - 2**29) // 255  # beside the largest bias


def _could_overflow(op: ops.IntegerConv) -> bool:
    return 127 * op.weight[0].numel() > LARGEST_WEIGHT_SUM < int(op.weight.abs().sum((1, 2, 3)).max())


def _faults(graph: Graph, node: Node, site: Site, profile: Profile) -> Iterator[str]:
    op, grid, name = node.op, site.output, type(node.op).__name__
    if type(op) in (ops.Affine, ops.Take, ops.Conv):
        yield f"{name} was left without an integer form"
    if not (0 < grid.scale < math.inf and -128 <= grid.zero_point <= 127):
        yield f"{grid} is no int8 grid"
    if op.keeps_grid and set(site.inputs) != {grid}:
        yield f"{name} needs one scale for its inputs and its output"
    if any(source.scale < op.smallest_input_scale for source in site.inputs):
        yield f"its input's scale is too small for {name}"
    if op.fixed_grid not in (None, grid):
        yield f"{name} needs the output {op.fixed_grid}"
    if grid.interval[0] < node.limits[0] - grid.scale or grid.interval[1] > node.limits[1] + grid.scale:
        yield f"its range must stay within {node.limits}"
    padded = isinstance(op, ops.Conv | ops.MaxPool) and is_padded(op.windows) and op.windows
    if padded and not all(map(Window.is_same, padded, site.input_shape[1:3])):
        yield "its padding is neither SAME nor VALID"
    if isinstance(op, ops.IntegerConv) and _could_overflow(op):
        yield "its sums could overflow int32; pool before it"
    if 2 * grid.scale <= op.smallest_scales(site)[1]:
        yield "its output range is too narrow beside its inputs'; check the calibration data and its normalisation"
    if isinstance(op, ops.Softmax) and not is_final(graph, node):
        yield "a softmax inside a model is not exact"
    if profile == "coral" and not op.on_coral:
        yield f"it needs {name}, which the Edge TPU lacks. Replace the layer, or use the profile cpu or mcu"


def verify(graph: Graph, grids: Grids, profile: Profile) -> None:
    for node in graph.nodes:
        for fault in _faults(graph, node, site_of(node, grids), profile):
            raise UnsupportedLayerError(node.layer, f"{fault}.")
