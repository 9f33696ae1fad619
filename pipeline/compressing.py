"""`moelite compress`: one model, pruned and trained for INT8, with no gate."""

from collections.abc import Sequence
from pathlib import Path

from moelite.converters import Profile
from moelite.firmware_harness import CheckResult
from moelite.firmware_harness.units import Amount
from moelite.pipeline.bundling import write_alone
from moelite.pipeline.data import DataSource, ImageSize
from moelite.pipeline.forecast import announce
from moelite.pipeline.job import open_job
from moelite.pipeline.ready_made import Given, describe_experts
from moelite.pipeline.recipe import Pruning, Recipe, load_recipe
from moelite.pipeline.sizing import parse_budget, plan_alone
from moelite.pipeline.stages import train_alone
from moelite.pipeline.team import join_team

NAME = "model"


def compress(
    model: Given,
    data: DataSource,
    out: str | Path,
    recipe: str | Path | Recipe = "default",
    *,
    weights: str | Path | None = None,
    max_macs: Amount | None = None,
    max_size: Amount | None = None,
    sparsity: float | None = None,
    image_size: ImageSize | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    profile: Profile = "cpu",
    seed: int = 0,
    quiet: bool = False,
) -> CheckResult:
    """Write `out`/model.tflite with its report, and leave `model` as it was. The same call again resumes."""
    recipe, budget = load_recipe(recipe), parse_budget(max_macs, max_size, None)
    (expert,) = describe_experts([model], mean, std)
    expert = expert.model_copy(update={"name": NAME, "cost": 1.0, "weights": str(weights or "") or expert.weights})
    recipe = recipe.with_experts([expert])
    if sparsity is not None:
        pruning = Pruning.checked(recipe.prune.model_dump(exclude_unset=True) | {"sparsity": sparsity}, "The option")
        recipe = recipe.model_copy(update={"prune": pruning})

    with join_team() as team:
        job = open_job(data, Path(out), recipe, [(expert, model)], image_size, budget, profile, seed, team, quiet)
        plan = plan_alone(recipe, job.ready_made.get(NAME), job.data, budget, profile, insist=sparsity is not None)
        with job.working() as run:
            announce([plan], None, job.data, recipe, run)
            network = train_alone(plan, job.data, job.surveyed(run)[0], profile)
            return job.publish(lambda folder: write_alone(folder, network, job))
