"""Turn a budget into the sizes of the gate and the experts, before anything is trained."""

import bisect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from moelite.converters import Profile, convert
from moelite.firmware_harness.files import BASELINE
from moelite.firmware_harness.units import Amount, parse_bytes, parse_macs, short
from moelite.pipeline.channels import remove_channels
from moelite.pipeline.cost import Cost, arena, arena_beside_activations, measure
from moelite.pipeline.data import Dataset, to_inputs
from moelite.pipeline.errors import BuildError
from moelite.pipeline.pruning import GradualPruning
from moelite.pipeline.ready_made import Origin, ReadyMade
from moelite.pipeline.recipe import Expert, Pruning, Recipe
from moelite.pipeline.sizers import ByPruning, ByWidth, Design, Maker, throwaway

ACTIVATIONS_SHARE = 0.25  # of a RAM budget. Only early layers reach it, so the later ones can stay wide.
MACS_MARGIN = 4 / 3  # a file may have more: lowering for XNNPACK can turn three taps into four
TRIAL_MARGIN = 0.98  # training will choose other channels than a trial does
ALLOWANCES = [*(4 * 0.95**step for step in range(400)), 0]

Budget = dict[str, float | None]  # max_macs, max_size and max_ram
Sizer = ByWidth | ByPruning


@dataclass(frozen=True)
class ExpertPlan:
    name: str
    make: Maker  # gives the model before pruning
    limit: Cost
    recipe: Recipe
    origin: Origin = "fresh"
    is_pruned: bool = True


@dataclass(frozen=True)
class Plan:
    gate: Design
    experts: list[ExpertPlan]  # cheapest first
    baseline: ExpertPlan | None


def parse_budget(max_macs: Amount | None, max_size: Amount | None, max_ram: Amount | None) -> Budget:
    return {"max_macs": parse_macs(max_macs), "max_size": parse_bytes(max_size), "max_ram": parse_bytes(max_ram)}


def _activations(budget: Budget) -> float:
    return ACTIVATIONS_SHARE * (budget["max_ram"] or math.inf)


def _pruning_of_given(settings: Pruning, budget: Budget) -> Pruning:
    """Most bytes of many models are in the classifier, so a size budget must reach it, unless the recipe forbids."""
    if budget["max_size"] and "classifier_sparsity" not in settings.model_fields_set:
        return settings.model_copy(update={"classifier_sparsity": 1 - settings.min_kept})
    return settings


def _sizer(expert: Expert, given: ReadyMade | None, recipe: Recipe, data: Dataset, budget: Budget) -> Sizer:
    if given:
        return ByPruning(given, data.shape, _pruning_of_given(recipe.prune, budget))
    return ByWidth(expert, data.shape, len(data.labels), _activations(budget), recipe.prune)


def _mean_macs(recipe: Recipe, data: Dataset, budget: Budget) -> float:
    return budget["max_macs"] or recipe.macs_per_pixel * data.shape[1] * data.shape[2]


def _expert_plan(name: str, sizer: Sizer, macs: float, limit: Cost, recipe: Recipe) -> ExpertPlan:
    if isinstance(sizer, ByWidth):
        return ExpertPlan(name, sizer.before_pruning(macs, limit), limit, recipe)
    if macs < sizer.whole.macs == sizer.smallest.macs:
        raise BuildError(
            f"No channels of {name} can be pruned: its layers are too narrow, or tied to fixed sizes. "
            "To quantise it whole, set the sparsity to 0 and give no budget."
        )
    origin, recipe = sizer.given.origin, recipe.model_copy(update={"prune": sizer.settings})
    recipe = recipe if origin == "fresh" else recipe.for_finetuning()
    return ExpertPlan(name, sizer.given.make, limit, recipe, origin, not sizer.whole.within(limit))


def _largest_allowance(needs: Callable[[float], dict[str, float]], budget: Budget) -> float:
    def exceeded(allowance: float) -> dict[str, float]:
        return {key: need for key, need in needs(allowance).items() if need > (budget[key] or math.inf)}

    if not exceeded(math.inf):
        return math.inf
    for key, need in exceeded(0).items():
        option = key.replace("_", "-")
        raise BuildError(f"--{option} is too small: these images and these models need {math.ceil(need):,} or more.")
    return ALLOWANCES[bisect.bisect_left(ALLOWANCES, True, key=lambda allowance: not exceeded(allowance))]


def plan_sizes(
    recipe: Recipe, ready_made: Mapping[str, ReadyMade], data: Dataset, budget: Budget, baseline: bool = False
) -> Plan:
    """Each network gets its `cost` times the mean MACs; all shrink, the largest most, until the budget holds."""
    mean_macs = _mean_macs(recipe, data, budget)
    experts = sorted(recipe.experts, key=lambda expert: expert.cost)
    gate = ByWidth(recipe.gate, data.shape, len(data.labels) + len(experts), _activations(budget), recipe.prune)
    sizers = [_sizer(expert, ready_made.get(expert.name), recipe, data, budget) for expert in experts]
    if isinstance(first := sizers[0], ByPruning) and first.smallest.macs > (budget["max_macs"] or math.inf):
        raise BuildError(
            f"--max-macs is too small: pruning cannot take {experts[0].name} below {short(first.smallest.macs)}. "
            "Raise it, or lower --image-size."
        )
    wanted = [(recipe.gate.cost, mean_macs)]
    for expert, sizer in zip(experts, sizers, strict=True):
        if isinstance(sizer, ByPruning) and not budget["max_macs"]:
            wanted.append((1, sizer.usual_macs))
        else:
            wanted.append((expert.cost, mean_macs))

    def targets(allowance: float) -> list[float]:
        return [unit * min(cost, allowance * cost**0.5) for cost, unit in wanted]

    def costs(allowance: float) -> list[Cost]:
        return [sizer.cost_within(macs) for sizer, macs in zip([gate, *sizers], targets(allowance), strict=True)]

    def needs(allowance: float) -> dict[str, float]:
        own, *others = found = costs(allowance)
        always_run = [] if recipe.routing.early_stop else sorted(cost.macs for cost in others)[-recipe.top_k :]
        return {
            "max_macs": MACS_MARGIN * (own.macs + sum(always_run)),
            "max_size": sum(cost.bytes for cost in found),
            "max_ram": arena(found, data.shape),
        }

    allowance = _largest_allowance(needs, budget)
    (gate_macs, *expert_macs), chosen, plans = targets(allowance), costs(allowance), []
    for expert, sizer, macs, cost in zip(experts, sizers, expert_macs, chosen[1:], strict=True):
        limit = Cost(cost.macs, cost.bytes if budget["max_size"] else math.inf)
        if budget["max_ram"]:
            spare = budget["max_ram"] - arena_beside_activations(chosen, data.shape)
            limit = replace(limit, activations=spare, bookkeeping=cost.bookkeeping)
        plans.append(_expert_plan(expert.name, sizer, macs, limit, recipe))
    dense = None
    if baseline:
        # It is of the kind of the expert that is nearest to its cost.
        macs = budget["max_macs"] or max(mean_macs, chosen[0].macs + chosen[1].macs)
        _, sizer = min(zip(chosen[1:], sizers, strict=True), key=lambda pair: abs(math.log(pair[0].macs / macs)))
        dense = _expert_plan(BASELINE, sizer, macs, Cost(max(macs, sizer.cost_within(macs).macs)), recipe)
    return Plan(replace(gate.design(gate_macs), classes=len(data.labels)), plans, dense)


def _lowering_growth(plan: ExpertPlan, data: Dataset, profile: Profile) -> tuple[float, float]:
    """By how much a file's MACs and bytes will exceed the float model's, from a trial without training."""
    model = throwaway(plan.make)
    if plan.is_pruned:
        GradualPruning(model, data.shape, plan.recipe.prune, plan.limit).after_step(1, 1)
        model = remove_channels(model, data.shape)
    file, expected = convert(model, to_inputs(data.train.images[:2]), profile), measure(model, data.shape)
    return max(1, file.macs / expected.macs), max(1, len(file.to_bytes()) / expected.bytes)


def plan_alone(
    recipe: Recipe, given: ReadyMade | None, data: Dataset, budget: Budget, profile: Profile, insist: bool
) -> ExpertPlan:
    """The one expert, pruned as far as the budget asks. The sparsity counts without a budget, or if one `insist`s."""
    (expert,) = recipe.experts
    sizer = _sizer(expert, given and replace(given, spared=given.spared and not insist), recipe, data, budget)
    most = _mean_macs(recipe, data, budget)
    if isinstance(sizer, ByPruning):
        most = sizer.usual_macs if insist or not any(budget.values()) else sizer.whole.macs

    def within(macs_growth: float, size_growth: float) -> ExpertPlan:
        start = min(most, (budget["max_macs"] or math.inf) / macs_growth * (1 - 1e-9))

        def needs(allowance: float) -> dict[str, float]:
            cost = sizer.cost_within(start * min(1, allowance))
            return {"max_macs": cost.macs * macs_growth, "max_size": cost.bytes * size_growth}

        macs = start * min(1, _largest_allowance(needs, budget))
        limit = Cost(sizer.cost_within(macs).macs, (budget["max_size"] or math.inf) / size_growth)
        return _expert_plan(expert.name, sizer, macs, limit, recipe)

    if not any(budget.values()):
        return within(1, 1)
    return within(*(growth / TRIAL_MARGIN for growth in _lowering_growth(within(1, 1), data, profile)))
