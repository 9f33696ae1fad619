"""All parts of a concatenation share one grid. A part whose grid is not free to change is copied first."""

from functools import cache

from moelite.converters import compose, ops
from moelite.converters.graph import Graph, Node
from moelite.converters.grid import UNBOUNDED


def _is_rigid(source: Node) -> bool:
    return isinstance(source.op, ops.Input) or source.op.fixed_grid is not None or source.limits != UNBOUNDED


def separate_grids(graph: Graph) -> Graph:
    @cache
    def sources(node: Node) -> frozenset[Node]:
        return frozenset().union(*map(sources, node.inputs)) if node.op.keeps_grid else frozenset([node])

    @cache
    def freed(part: Node) -> Node:
        return compose.affine(part) if any(map(_is_rigid, sources(part))) else part

    def rule(node: Node, shared: set[Node]) -> Node | None:
        if not isinstance(node.op, ops.Concat):
            return None
        kinds = {(source.op.fixed_grid, source.limits, isinstance(source.op, ops.Input)) for source in sources(node)}
        return node.with_inputs(*map(freed, node.inputs)) if len(kinds) > 1 else None

    graph = graph.rewrite(rule)
    # Each output needs a tensor of its own, too.
    outputs: list[Node] = []
    for node in graph.outputs:
        taken = node is graph.input or node in outputs
        outputs.append(Node(ops.Reshape(node.shape), node, layer=node.layer) if taken else node)
    return Graph(graph.input, outputs)
