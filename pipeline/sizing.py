"""Turn a budget into the sizes of the gate and the experts, before anything is trained."""

import bisect
import math
from dataclasses import dataclass, replace
from functools import cache

import torch

from moelite.pipeline.backbones import Backbone, make_backbone
from moelite.pipeline.cost import Cost, arena, arena_beside_activations, measure
from moelite.pipeline.errors import BuildError
from moelite.pipeline.pruning import GradualPruning
from moelite.pipeline.recipe import Family, Network, Recipe

WIDTHS = [2 * 1.04**step for step in range(107)]  # 2 to 128
DETAIL_MACS_PER_PIXEL = 1000  # with fewer, a first layer at full resolution costs more than it gives
SMALL_SIDE = 16
ACTIVATIONS_SHARE = 0.25  # of a RAM budget. Only early layers reach it, so the later ones can stay wide.
MACS_MARGIN = 4 / 3  # a file may have more: lowering for XNNPACK can turn three taps into four

Budget = dict[str, float | None]  # max_macs, max_size and max_ram


@dataclass(frozen=True)
class Design:
    family: Family
    shape: tuple[int, int, int]
    classes: int
    width: float
    depth: int
    detailed: bool
    max_activations: float

    def make(self) -> Backbone:
        return make_backbone(**vars(self))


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


def _widest(network: Network, shape: tuple[int, int, int], outputs: int, macs: float, activations: float) -> Design:
    """The widest design within the MACs, or else the narrowest."""
    detailed = max(shape[1:]) < SMALL_SIDE or macs >= DETAIL_MACS_PER_PIXEL * shape[1] * shape[2]
    designs = [
        Design(network.backbone, shape, outputs, width, network.depth, detailed, activations) for width in WIDTHS
    ]
    return designs[max(0, bisect.bisect_right(designs, macs, key=lambda design: _cost(design).macs) - 1)]


def _before_pruning(design: Design, limit: Cost, recipe: Recipe) -> Design:
    """Wider by the recipe's sparsity, or by as much of it as pruning can take away again."""
    for sparsity in (recipe.prune.sparsity, recipe.prune.sparsity / 2):
        wider = replace(design, width=design.width / (1 - sparsity))
        with torch.random.fork_rng(devices=[]):
            if GradualPruning(wider.make(), design.shape, recipe.prune).smallest_cost().within(limit):
                return wider
    return design


def plan_sizes(recipe: Recipe, shape: tuple[int, int, int], classes: int, budget: Budget) -> Plan:
    """Each network gets its `cost` times the mean MACs; all shrink, the largest most, until the budget holds."""
    mean_macs = budget["max_macs"] or recipe.macs_per_pixel * shape[1] * shape[2]
    activations = ACTIVATIONS_SHARE * (budget["max_ram"] or math.inf)
    experts = sorted(recipe.experts, key=lambda expert: expert.cost)

    def designs(allowance: float) -> list[Design]:
        sized = [(recipe.gate, classes + len(experts)), *((expert, classes) for expert in experts)]
        return [
            _widest(n, shape, outputs, mean_macs * min(n.cost, allowance * n.cost**0.5), activations)
            for n, outputs in sized
        ]

    def exceeded(allowance: float) -> dict[str, float]:
        gate, *others = costs = list(map(_cost, designs(allowance)))
        always_run = [] if recipe.routing.early_stop else sorted(cost.macs for cost in others)[-recipe.top_k :]
        needs = {
            "max_macs": MACS_MARGIN * (gate.macs + sum(always_run)),
            "max_size": sum(cost.bytes for cost in costs),
            "max_ram": arena(costs, shape),
        }
        return {key: need for key, need in needs.items() if need > (budget[key] or math.inf)}

    for key, need in exceeded(0).items():
        option = key.replace("_", "-")
        raise BuildError(f"--{option} is too small: these images and this recipe need {math.ceil(need):,} or more.")
    allowances = [math.inf, *(4 * 0.95**step for step in range(400)), 0]
    gate, *others = chosen = designs(allowances[bisect.bisect_left(allowances, True, key=lambda a: not exceeded(a))])
    plans = []
    for expert, design in zip(experts, others, strict=True):
        cost = _cost(design)
        limit = Cost(cost.macs, cost.bytes if budget["max_size"] else math.inf)
        if budget["max_ram"]:
            spare = budget["max_ram"] - arena_beside_activations(list(map(_cost, chosen)), shape)
            limit = replace(limit, activations=spare, bookkeeping=cost.bookkeeping)
        plans.append(ExpertPlan(expert.name, _before_pruning(design, limit, recipe), limit))
    return Plan(replace(gate, classes=classes), _cost(gate), plans)
