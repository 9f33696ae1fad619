"""The one graph that calibration, training, the simulator and the writer all read."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

from torch import Tensor

from moelite.converters.grid import RELU, RELU6, UNBOUNDED, Interval
from moelite.converters.ops import Op, Shape

Held = TypeVar("Held")


class Node:
    """An operator and the tensor that it makes. `layer` is the PyTorch module that it came from."""

    def __init__(self, op: Op, *inputs: "Node", clamp: Interval = UNBOUNDED, layer: str = "") -> None:
        assert clamp == UNBOUNDED or (op.takes_clamp and clamp[0] <= 0 <= clamp[1])
        self.op, self.inputs, self.clamp, self.layer = op, inputs, clamp, layer
        self.shape: Shape = op.shape(*(node.shape for node in inputs))

    def with_inputs(self, *inputs: "Node", op: Op | None = None) -> "Node":
        return Node(op or self.op, *inputs, clamp=self.clamp, layer=self.layer)

    @property
    def limits(self) -> Interval:
        """What the grid must stay within, since saturation does the part of the clamp that no fused ReLU can."""
        return UNBOUNDED if self.clamp in (RELU, RELU6) else self.clamp

    def real(self, *inputs: Tensor) -> Tensor:
        result = self.op.real(*inputs)
        return result if self.clamp == UNBOUNDED else result.clamp_(*self.clamp)

    def claim(self, layer: str) -> None:
        """Give the layer to this node and to the new nodes behind it."""
        waiting = [self]
        while waiting:
            node = waiting.pop()
            if not node.layer:
                node.layer = layer
                waiting += node.inputs


def depth_first(outputs: Sequence[Node]) -> list[Node]:
    """All that the outputs need, each node after its inputs."""
    done: dict[Node, None] = {}
    stack = list(reversed(outputs))
    while stack:
        if missing := [node for node in reversed(stack[-1].inputs) if node not in done]:
            stack += missing
        else:
            done[stack.pop()] = None
    return list(done)


class Graph:
    def __init__(self, input: Node, outputs: Sequence[Node], nodes: Sequence[Node] | None = None) -> None:
        self.input, self.outputs = input, tuple(outputs)
        self.nodes = tuple(nodes or depth_first([input, *outputs]))

    @cached_property
    def users(self) -> dict[Node, list[Node | None]]:
        """The readers of each node; None stands for the caller, who reads the outputs."""
        users: dict[Node, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for source in node.inputs:
                users[source].append(node)
        for node in self.outputs:
            users[node].append(None)
        return users

    @property
    def macs(self) -> int:
        return sum(node.op.macs(node.shape) for node in self.nodes)

    def with_ops(self, ops: Mapping[Node, Op]) -> tuple["Graph", dict[Node, Node]]:
        """A copy in which some nodes have other operators, and each node's twin in it."""
        new: dict[Node, Node] = {}
        for node in self.nodes:
            new[node] = node.with_inputs(*(new[source] for source in node.inputs), op=ops.get(node))
        return Graph(new[self.input], [new[node] for node in self.outputs], list(new.values())), new

    def rewrite(self, rule: Callable[[Node, set[Node]], Node | None]) -> "Graph":
        """A new graph in which `rule`, given each node in turn, may replace it.

        The rule sees inputs that are already rewritten, and the set of nodes that have several readers.
        """
        new: dict[Node, Node] = {}
        shared: set[Node] = set()
        for old in self.nodes:
            inputs = tuple(new[source] for source in old.inputs)
            node = old if inputs == old.inputs else old.with_inputs(*inputs)
            new[old] = node = rule(node, shared) or node
            assert node.shape == old.shape, f"a rewrite changed the shape of {old.layer}"
            node.claim(old.layer)
            if len(self.users[old]) > 1:
                shared.add(node)
        return Graph(self.input, [new[node] for node in self.outputs])

    def run(self, x: Held, compute: Callable[..., Held]) -> list[Held]:
        """The outputs, with `compute(node, *inputs)` for each node. Tensors are freed as soon as they are read."""
        values = {self.input: x}
        for node in self.nodes:
            if node is not self.input:
                values[node] = compute(node, *(values[source] for source in node.inputs))
                for source in set(node.inputs):
                    if self.users[source][-1] is node:
                        del values[source]
        return [values[node] for node in self.outputs]
