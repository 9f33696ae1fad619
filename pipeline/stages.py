"""The stages that turn a plan into quantised networks."""

import copy
from collections.abc import Sequence

from torch import nn

from moelite.converters import Profile
from moelite.pipeline.adapting import Adapted, fit_head
from moelite.pipeline.channels import remove_channels
from moelite.pipeline.cost import measure
from moelite.pipeline.data import Dataset
from moelite.pipeline.fidelity import quantise_faithfully
from moelite.pipeline.gating import train_gate
from moelite.pipeline.pruning import prune
from moelite.pipeline.qat import shared_logit_grid
from moelite.pipeline.recipe import Recipe
from moelite.pipeline.records import Network
from moelite.pipeline.sizing import ExpertPlan, Plan
from moelite.pipeline.training import Run, retrain, train

Stages = dict[str, nn.Module]


def _train_expert(plan: ExpertPlan, data: Dataset, run: Run) -> Stages:
    """Train it, prune a copy gradually, remove that one's dead channels, and retrain it from the unpruned model."""
    name, recipe = plan.name, plan.recipe
    with run.seeded(name):
        model = plan.make()
    if plan.origin == "transfer" and isinstance(model, Adapted):
        fit_head(model, data)
    if plan.origin != "trained":
        train(model, data, recipe.train, run, f"{name}.train")
    if not plan.is_pruned:
        return {"float": model, "pruned": model}
    masked = prune(copy.deepcopy(model), data, recipe.prune, run, f"{name}.prune", plan.limit)
    slim = retrain(remove_channels(masked, data.shape), model, data, recipe.retrain, run, f"{name}.retrain")
    return {"float": model, "pruned": slim}


def train_alone(plan: ExpertPlan, data: Dataset, run: Run, profile: Profile) -> Network:
    stages, settings = _train_expert(plan, data, run), plan.recipe.quantise
    grid = shared_logit_grid([stages["pruned"]], data, settings)
    return quantise_faithfully(plan.name, stages, data, settings, run, profile, grid)


def train_mixture(plan: Plan, data: Dataset, recipe: Recipe, run: Run, profile: Profile) -> Sequence[Network]:
    """The gate, then the experts from the cheapest."""
    stages = {expert.name: _train_expert(expert, data, run) for expert in plan.experts}
    macs = {name: measure(models["pruned"], data.shape).macs for name, models in stages.items()}
    names = sorted(stages, key=macs.__getitem__)
    experts = [stages[name]["pruned"] for name in names]

    with run.seeded("gate"):
        classifier = plan.gate.make()
    retrain(classifier, experts[0], data, recipe.gate_training, run, "gate.train")
    gate = train_gate(classifier, experts, sorted(macs.values()), data, recipe.routing, run, "gate.routing")
    stages["gate"] = {"float": gate}

    grid = shared_logit_grid([gate, *experts], data, recipe.quantise)
    settings = {"gate": recipe.quantise} | {expert.name: expert.recipe.quantise for expert in plan.experts}
    return [
        quantise_faithfully(name, stages[name], data, settings[name], run, profile, grid) for name in ("gate", *names)
    ]
