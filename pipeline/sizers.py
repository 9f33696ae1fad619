"""The two ways to give a network a cost: make it at a suitable width, or prune a given one."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import nn

from moelite.pipeline.backbones import Backbone, make_backbone
from moelite.pipeline.cost import Cost, measure
from moelite.pipeline.pruning import GradualPruning
from moelite.pipeline.ready_made import ReadyMade
from moelite.pipeline.recipe import Expert, Gate, Pruning

WIDTHS = [2 * 1.04**step for step in range(107)]  # 2 to 128
DETAIL_MACS_PER_PIXEL = 1000  # with fewer, a first layer at full resolution costs more than it gives
SMALL_SIDE = 16

Shape = tuple[int, int, int]
Maker = Callable[[], nn.Module]


@dataclass(frozen=True)
class Design:
    family: str
    shape: Shape
    classes: int
    width: float
    depth: int
    detailed: bool
    max_activations: float

    def make(self) -> Backbone:
        return make_backbone(**vars(self))


def throwaway(make: Maker) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return make()


@cache
def _cost(design: Design) -> Cost:
    return measure(throwaway(design.make), design.shape)


@dataclass(frozen=True)
class ByWidth:
    network: Gate | Expert
    shape: Shape
    outputs: int
    activations: float
    pruning: Pruning

    def design(self, macs: float) -> Design:
        """The widest design within the MACs, or else the narrowest."""
        _, height, width = self.shape
        affordable = macs >= DETAIL_MACS_PER_PIXEL * height * width
        detailed = max(height, width) < SMALL_SIDE or (affordable and self.network.detailed)
        family, depth = self.network.backbone, self.network.depth
        designs = [Design(family, self.shape, self.outputs, w, depth, detailed, self.activations) for w in WIDTHS]
        return designs[max(0, bisect.bisect_right(designs, macs, key=lambda design: _cost(design).macs) - 1)]

    def cost_within(self, macs: float) -> Cost:
        return _cost(self.design(macs))

    def before_pruning(self, macs: float, limit: Cost) -> Maker:
        """Wider by the recipe's sparsity, or by as much of it as pruning can take away again."""
        design = self.design(macs)
        for sparsity in (self.pruning.sparsity, self.pruning.sparsity / 2):
            wider = replace(design, width=design.width / (1 - sparsity))
            if GradualPruning(throwaway(wider.make), self.shape, self.pruning).smallest_cost().within(limit):
                return wider.make
        return design.make


class ByPruning:
    def __init__(self, given: ReadyMade, shape: Shape, settings: Pruning) -> None:
        model = throwaway(given.make)
        self.given, self.whole, self._pruning = given, measure(model, shape), GradualPruning(model, shape, settings)
        self.settings, self.smallest = settings, self._pruning.smallest_cost()
        # Without a budget it loses what the sparsity takes from a layer whose inputs and outputs both shrink.
        self.usual_macs = self.whole.macs * (1 if given.spared else (1 - settings.sparsity) ** 2)

    def cost_within(self, macs: float) -> Cost:
        """At these MACs, or as near to them as pruning can come."""
        if macs >= self.whole.macs:
            return self.whole
        return replace(self._pruning.cost_within(macs), macs=max(macs, self.smallest.macs))
