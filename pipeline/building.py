"""`moelite build`: from labelled images to a checked bundle of INT8 experts behind a gate."""

import copy
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from torch import nn

from moelite.converters import Profile
from moelite.converters.passes import require_profile
from moelite.firmware_harness import CheckResult, check
from moelite.firmware_harness.targets import tflm
from moelite.firmware_harness.units import Amount, parse_bytes, parse_macs
from moelite.pipeline.bundling import write_bundle
from moelite.pipeline.channels import remove_channels
from moelite.pipeline.cost import Cost, measure
from moelite.pipeline.data import Dataset, load_data
from moelite.pipeline.errors import BuildError
from moelite.pipeline.gating import train_gate
from moelite.pipeline.pruning import prune
from moelite.pipeline.qat import quantise, shared_logit_grid
from moelite.pipeline.recipe import Recipe, load_recipe
from moelite.pipeline.records import Network
from moelite.pipeline.sizing import Plan, plan_sizes
from moelite.pipeline.survey import choose_flips, ease, train_probe
from moelite.pipeline.training import Run, retrain, train
from moelite.pipeline.workspace import Workspace, open_workspace, require_ours


def start_run(data: Dataset, recipe: Recipe, seed: int, workspace: Workspace, console: Console) -> Run:
    run = Run(seed, recipe.augmentation, workspace.checkpoints, console=console)
    if recipe.augmentation.flips != "auto":
        return run
    flips = choose_flips(data, run)
    console.print(f"Flips that keep the class: {', '.join(flips) or 'none'}")
    return replace(run, augmentation=recipe.augmentation.model_copy(update={"flips": flips}))


def slim_down(trained: nn.Module, limit: Cost, data: Dataset, recipe: Recipe, run: Run, name: str) -> nn.Module:
    """Prune a copy gradually, remove its dead channels, and retrain it from the unpruned model."""
    masked = prune(copy.deepcopy(trained), data, recipe.prune, run, f"{name}.prune", limit)
    return retrain(remove_channels(masked, data.shape), trained, data, recipe.retrain, run, f"{name}.retrain")


def _train_all(plan: Plan, data: Dataset, recipe: Recipe, run: Run, profile: Profile) -> list[Network]:
    """The gate, then the experts from the cheapest."""
    stages: dict[str, dict[str, nn.Module]] = {}
    for expert in plan.experts:
        with run.seeded(expert.name):
            model = expert.make()
        train(model, data, recipe.train, run, f"{expert.name}.train")
        stages[expert.name] = {"float": model, "pruned": slim_down(model, expert.limit, data, recipe, run, expert.name)}
    macs = {name: measure(models["pruned"], data.shape).macs for name, models in stages.items()}
    names = sorted(stages, key=macs.__getitem__)
    experts = [stages[name]["pruned"] for name in names]

    with run.seeded("gate"):
        classifier = plan.gate.make()
    both = recipe.retrain.model_copy(update={"epochs": recipe.train.epochs + recipe.retrain.epochs})
    retrain(classifier, experts[0], data, both, run, "gate.train")
    gate = train_gate(classifier, experts, sorted(macs.values()), data, recipe.routing, run, "gate.routing")
    stages["gate"] = {"float": gate}

    grid = shared_logit_grid([gate, *experts], data, recipe.quantise)
    return [
        Network(name, stages[name], quantise(model, data, recipe.quantise, run, f"{name}.quantise", profile, grid))
        for name, model in zip(["gate", *names], [gate, *experts], strict=True)
    ]


def build(
    data: str | Path | Dataset,
    out: str | Path,
    recipe: str | Path | Recipe = "default",
    max_macs: Amount | None = None,
    max_size: Amount | None = None,
    max_ram: Amount | None = None,
    profile: Profile = "cpu",
    seed: int = 0,
    quiet: bool = False,
) -> CheckResult:
    """Build a bundle in the folder `out`, and check it on this machine. The same call again resumes."""
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    budget = {"max_macs": parse_macs(max_macs), "max_size": parse_bytes(max_size), "max_ram": parse_bytes(max_ram)}
    require_profile(profile)
    require_ours(Path(out))
    dataset = data if isinstance(data, Dataset) else load_data(data)
    plan = plan_sizes(recipe, dataset.shape, len(dataset.labels), budget)
    console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True)
    sizes = [f"gate {plan.gate_cost.macs:,.0f}", *(f"{e.name} {e.limit.macs:,.0f}" for e in plan.experts)]
    console.print(f"{len(dataset.train):,} training images, {len(dataset.labels)} classes. MACs: {', '.join(sizes)}")

    with open_workspace(Path(out)) as workspace:
        run = start_run(dataset, recipe, seed, workspace, console)
        if recipe.growth > 1:
            plan = plan_sizes(recipe.grown(ease(train_probe(dataset, run), dataset)), dataset.shape, len(dataset.labels), budget)
            console.print(plan)
        gate, *experts = _train_all(plan, dataset, recipe, run, profile)
        staging = workspace.new_staging()
        with console.status("Fitting the thresholds, simulating the test split and checking the files"):
            write_bundle(staging, gate, experts, dataset, recipe, budget, seed)
            result = check(
                staging, ["host", "tflm"] if (max_ram or profile == "mcu") and tflm.is_installed() else "host"
            )
        if not result.holds:
            faults = result.errors + [fault for entry in result.targets for fault in entry["faults"]]
            raise BuildError(f"The new bundle failed its check, and was left in {staging}: {faults[0]}")
        workspace.publish(staging)
    return result
