"""Order the operators so that the fewest bytes are alive at once."""

import math

from moelite.converters import ops
from moelite.converters.graph import Graph, Node

BEAM = 32


def _size(node: Node) -> int:
    return 0 if isinstance(node.op, ops.Constant) else math.prod(node.shape)


def peak_bytes(graph: Graph) -> int:
    """The most bytes of tensors alive at once, in the graph's order."""
    alive = peak = 0
    for node in graph.nodes:
        alive += _size(node)
        peak = max(peak, alive)
        alive -= sum(_size(source) for source in set(node.inputs) if graph.users[source][-1] is node)
    return peak


def order_for_smallest_arena(graph: Graph) -> Graph:
    """A beam search over the sets of finished operators, each held as a bit mask."""
    bit = {node: 1 << place for place, node in enumerate(graph.nodes)}
    never = 1 << len(bit)
    needs = {node: sum({bit[source] for source in node.inputs}) for node in bit}
    readers = {node: sum({bit[user] if user else never for user in graph.users[node]}) for node in bit}
    start = tuple(node for node in bit if not node.inputs)

    def unlocked(nodes: tuple[Node, ...], done: int) -> list[Node]:
        return list({user: 0 for node in nodes for user in graph.users[node] if user and not needs[user] & ~done})

    done = sum(bit[node] for node in start)
    beam = {done: (_size(graph.input), _size(graph.input), start, unlocked(start, done))}
    for _ in range(len(bit) - len(start)):
        following: dict[int, tuple[int, int, tuple[Node, ...], list[Node]]] = {}
        for before, (peak, alive, order, ready) in beam.items():
            for node in ready[:BEAM]:
                done, grown = before | bit[node], alive + _size(node)
                if done not in following or max(peak, grown) < following[done][0]:
                    freed = sum(_size(source) for source in set(node.inputs) if not readers[source] & ~done)
                    waiting = unlocked((node,), done) + [other for other in ready if other is not node]
                    following[done] = (max(peak, grown), grown - freed, (*order, node), waiting)
        beam = dict(sorted(following.items(), key=lambda item: item[1][:2])[:BEAM])
    ((_, _, order, _),) = beam.values()
    return min(graph, Graph(graph.input, graph.outputs, order), key=peak_bytes)
