"""Turn a budget into the sizes of the gate and the experts, before anything is trained."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from torch import nn

from moelite.pipeline.backbones import FAMILIES, Backbone, make_backbone
from moelite.pipeline.cost import Cost, arena, arena_beside_activations, measure
from moelite.pipeline.errors import BuildError
from moelite.pipeline.pruning import GradualPruning
from moelite.pipeline.ready_made import make_ready_made
from moelite.pipeline.recipe import Expert, Gate, Pruning, Recipe

WIDTHS = [2 * 1.04**step for step in range(107)]  # 2 to 128
DETAIL_MACS_PER_PIXEL = 1000  # with fewer, a first layer at full resolution costs more than it gives
SMALL_SIDE = 16
ACTIVATIONS_SHARE = 0.25  # of a RAM budget. Only early layers reach it, so the later ones can stay wide.
MACS_MARGIN = 4 / 3  # a file may have more: lowering for XNNPACK can turn three taps into four

Budget = dict[str, float | None]  # max_macs, max_size and max_ram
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


@dataclass(frozen=True)
class ExpertPlan:
    name: str
    make: Maker  # gives the model before pruning
    limit: Cost


@dataclass(frozen=True)
class Plan:
    gate: Design
    gate_cost: Cost
    experts: list[ExpertPlan]  # cheapest first


def _throwaway(make: Maker) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return make()


@cache
def _cost(design: Design) -> Cost:
    return measure(_throwaway(design.make), design.shape)


@dataclass(frozen=True)
class Scalable:
    """A network of a family, which can be made at any width."""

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
            if GradualPruning(_throwaway(wider.make), self.shape, self.pruning).smallest_cost().within(limit):
                return wider.make
        return design.make


class ReadyMade:
    """A given model. It loses the share of its MACs that the sparsity takes from a layer, or more for a budget."""

    def __init__(self, make: Maker, shape: Shape, settings: Pruning) -> None:
        model = _throwaway(make)
        self._make, self._pruning = make, GradualPruning(model, shape, settings)
        self._usual_macs = measure(model, shape).macs * (1 - settings.sparsity) ** 2

    def cost_within(self, macs: float) -> Cost:
        macs = min(macs, self._usual_macs)
        cost = self._pruning.cost_within(macs)
        return replace(cost, macs=max(cost.macs, macs))

    def before_pruning(self, macs: float, limit: Cost) -> Maker:
        return self._make


def plan_sizes(recipe: Recipe, shape: Shape, classes: int, budget: Budget) -> Plan:
    """Each network gets its `cost` times the mean MACs; all shrink, the largest most, until the budget holds."""
    mean_macs = budget["max_macs"] or recipe.macs_per_pixel * shape[1] * shape[2]
    activations = ACTIVATIONS_SHARE * (budget["max_ram"] or math.inf)
    experts = sorted(recipe.experts, key=lambda expert: expert.cost)
    gate = Scalable(recipe.gate, shape, classes + len(experts), activations, recipe.prune)
    sizers = [
        Scalable(expert, shape, classes, activations, recipe.prune)
        if expert.backbone in FAMILIES
        else ReadyMade(partial(make_ready_made, expert, shape, classes), shape, recipe.prune)
        for expert in experts
    ]
    wanted = [(recipe.gate.cost, mean_macs)] + [
        (expert.cost, mean_macs if budget["max_macs"] or isinstance(sizer, Scalable) else sizer.cost_within(math.inf).macs / expert.cost)
        for expert, sizer in zip(experts, sizers, strict=True)
    ]

    def targets(allowance: float) -> list[float]:
        return [unit * min(cost, allowance * cost**0.5) for cost, unit in wanted]

    def costs(allowance: float) -> list[Cost]:
        return [sizer.cost_within(macs) for sizer, macs in zip([gate, *sizers], targets(allowance), strict=True)]

    def exceeded(allowance: float) -> dict[str, float]:
        first, *others = found = costs(allowance)
        always_run = [] if recipe.routing.early_stop else sorted(cost.macs for cost in others)[-recipe.top_k :]
        needs = {
            "max_macs": MACS_MARGIN * (first.macs + sum(always_run)),
            "max_size": sum(cost.bytes for cost in found),
            "max_ram": arena(found, shape),
        }
        return {key: need for key, need in needs.items() if need > (budget[key] or math.inf)}

    allowance = math.inf
    if exceeded(allowance):
        for key, need in exceeded(0).items():
            option = key.replace("_", "-")
            raise BuildError(f"--{option} is too small: these images and this recipe need {math.ceil(need):,} or more.")
        allowances = [*(4 * 0.95**step for step in range(400)), 0]
        allowance = allowances[bisect.bisect_left(allowances, True, key=lambda a: not exceeded(a))]
    chosen, plans = costs(allowance), []
    for expert, sizer, macs, cost in zip(experts, sizers, targets(allowance)[1:], chosen[1:], strict=True):
        limit = Cost(cost.macs, cost.bytes if budget["max_size"] else math.inf)
        if budget["max_ram"]:
            spare = budget["max_ram"] - arena_beside_activations(chosen, shape)
            limit = replace(limit, activations=spare, bookkeeping=cost.bookkeeping)
        plans.append(ExpertPlan(expert.name, sizer.before_pruning(macs, limit), limit))
    return Plan(replace(gate.design(targets(allowance)[0]), classes=classes), chosen[0], plans)
