"""Turn a budget into the sizes of the gate and the experts, before anything is trained."""

import bisect
import math
from dataclasses import dataclass, replace
from functools import cache

import torch

from moelite.pipeline.backbones import Backbone, make_backbone
from moelite.pipeline.cost import Cost, measure
from moelite.pipeline.errors import BuildError
from moelite.pipeline.pruning import GradualPruning
from moelite.pipeline.recipe import Family, Network, Recipe

WIDTHS = [2 * 1.04**step for step in range(107)]  # 2 to 128
DETAIL_MACS_PER_PIXEL = 1000  # with fewer, a first layer at full resolution costs more than it gives
SMALL_SIDE = 16
LARGEST_GATE_SHARE = 0.8


@dataclass(frozen=True)
class Design:
    family: Family
    shape: tuple[int, int, int]
    classes: int
    width: float
    depth: int
    detailed: bool

    def make(self) -> Backbone:
        return make_backbone(self.family, self.shape, self.classes, self.width, self.depth, self.detailed)


@dataclass(frozen=True)
class ExpertPlan:
    name: str
    unpruned: Design
    limit: Cost


@dataclass(frozen=True)
class Plan:
    gate: Design
    gate_cost: Cost
    experts: list[ExpertPlan]  # cheapest first


@cache
def _cost(design: Design) -> Cost:
    with torch.random.fork_rng(devices=[]):
        return measure(design.make(), design.shape)


def _widest(network: Network, shape: tuple[int, int, int], outputs: int, macs: float) -> Design:
    """The widest design within the MACs, or else the narrowest."""
    detailed = max(shape[1:]) < SMALL_SIDE or macs >= DETAIL_MACS_PER_PIXEL * shape[1] * shape[2]
    designs = [Design(network.backbone, shape, outputs, width, network.depth, detailed) for width in WIDTHS]
    return designs[max(0, bisect.bisect_right(designs, macs, key=lambda design: _cost(design).macs) - 1)]


def _before_pruning(design: Design, recipe: Recipe) -> Design:
    """Wider by the recipe's sparsity, or by as much of it as pruning can take away again."""
    for sparsity in (recipe.prune.sparsity, recipe.prune.sparsity / 2):
        wider = replace(design, width=design.width / (1 - sparsity))
        with torch.random.fork_rng(devices=[]):
            if GradualPruning(wider.make(), design.shape, recipe.prune).smallest_cost().within(_cost(design)):
                return wider
    return design


def plan_sizes(
    recipe: Recipe, shape: tuple[int, int, int], classes: int, max_macs: float | None, max_size: float | None
) -> Plan:
    """Each network gets its `cost` times the mean MACs; all shrink, the largest most, until the budget holds."""
    mean_macs = max_macs or recipe.macs_per_pixel * shape[1] * shape[2]
    experts = sorted(recipe.experts, key=lambda expert: expert.cost)

    def designs(allowance: float) -> list[Design]:
        sized = [(recipe.gate, classes + len(experts)), *((expert, classes) for expert in experts)]
        return [_widest(n, shape, outputs, mean_macs * min(n.cost, allowance * n.cost**0.5)) for n, outputs in sized]

    def needs(allowance: float) -> Cost:
        gate, *others = map(_cost, designs(allowance))
        macs = gate.macs / LARGEST_GATE_SHARE
        if not recipe.routing.early_stop:
            macs = gate.macs + sum(sorted(cost.macs for cost in others)[-recipe.top_k :])
        return Cost(macs, gate.bytes + sum(cost.bytes for cost in others))

    budget, least = Cost(max_macs or math.inf, max_size or math.inf), needs(0)
    if least.macs > budget.macs:
        raise BuildError(
            f"--max-macs is too small: for these images and this recipe it must be {least.macs:,.0f} or more."
        )
    if least.bytes > budget.bytes:
        raise BuildError(
            f"--max-size is too small: the gate and {len(experts)} experts need {least.bytes:,.0f} bytes or more."
        )
    allowances = [math.inf, *(4 * 0.95**step for step in range(400)), 0]
    gate, *others = designs(allowances[bisect.bisect_left(allowances, True, key=lambda a: needs(a).within(budget))])
    plans = [
        ExpertPlan(
            expert.name,
            _before_pruning(design, recipe),
            replace(_cost(design), bytes=_cost(design).bytes if max_size else math.inf),
        )
        for expert, design in zip(experts, others, strict=True)
    ]
    return Plan(replace(gate, classes=classes), _cost(gate), plans)
