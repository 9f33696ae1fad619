"""The runtimes' softmaxes differ by a step, which later layers would magnify. Inside a model, spell it out."""

import torch

from moelite.converters import compose, ops
from moelite.converters.graph import Graph, Node

NEGLIGIBLE = -12.0


def is_final(graph: Graph, node: Node) -> bool:
    """Whether the node's values reach the outputs unchanged, and nothing else."""
    return all(
        user is None or (isinstance(user.op, ops.Reshape | ops.Transpose) and is_final(graph, user))
        for user in graph.users[node]
    )


def expand_inner_softmax(graph: Graph) -> Graph:
    inner = {node.op for node in graph.nodes if isinstance(node.op, ops.Softmax) and not is_final(graph, node)}

    def rule(node: Node, shared: set[Node]) -> Node | None:
        if not isinstance(node.op, ops.Softmax) or node.op not in inner:
            return None
        (x,) = node.inputs
        largest = compose.reduce(x, [ops.CHANNELS], "max")
        powers = Node(ops.Lookup(torch.exp), Node(ops.Sub(), x, largest, clamp=(NEGLIGIBLE, 0.0)))
        total = compose.reduce(powers, [ops.CHANNELS], "sum")
        if isinstance(node.op, ops.LogSoftmax):
            return Node(ops.Sub(), Node(ops.Sub(), x, largest), Node(ops.Lookup(torch.log), total))
        return Node(ops.Mul(), powers, Node(ops.Lookup(torch.reciprocal), total))

    return graph.rewrite(rule)
