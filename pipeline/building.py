"""`moelite build`: from labelled images to a checked bundle of INT8 experts behind a gate."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from moelite.converters import Profile
from moelite.firmware_harness import CheckResult
from moelite.firmware_harness.units import Amount
from moelite.pipeline.bundling import write_bundle
from moelite.pipeline.data import DataSource, ImageSize
from moelite.pipeline.errors import BuildError
from moelite.pipeline.forecast import announce
from moelite.pipeline.job import open_job
from moelite.pipeline.ready_made import PRETRAINED, Given, describe_experts
from moelite.pipeline.recipe import Recipe, load_recipe
from moelite.pipeline.sizing import parse_budget, plan_sizes
from moelite.pipeline.stages import train_alone, train_mixture
from moelite.pipeline.team import join_team
from moelite.pipeline.workspace import require_room_for_baseline


def build(
    data: DataSource,
    out: str | Path,
    recipe: str | Path | Recipe = "default",
    max_macs: Amount | None = None,
    max_size: Amount | None = None,
    max_ram: Amount | None = None,
    profile: Profile = "cpu",
    seed: int = 0,
    quiet: bool = False,
    *,
    expert: Given | Sequence[Given] | None = None,
    pretrained: bool = False,
    image_size: ImageSize | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    baseline: bool = False,
) -> CheckResult:
    """Build a bundle in the folder `out`, and check it on this machine. The same call again resumes."""
    recipe, budget = load_recipe(recipe), parse_budget(max_macs, max_size, max_ram)
    given = [PRETRAINED] * pretrained + ([expert] if isinstance(expert, Given) else list(expert or ()))
    if given:
        recipe = recipe.with_experts(describe_experts(given, mean, std))
    elif mean or std:
        raise BuildError("--mean and --std describe the input of an --expert; there is none.")
    if baseline:
        require_room_for_baseline(Path(out))
    experts = list(itertools.zip_longest(recipe.experts, given))

    with join_team() as team:
        job = open_job(data, Path(out), recipe, experts, image_size, budget, profile, seed, team, quiet)
        plan = plan_sizes(recipe, job.ready_made, job.data, budget, baseline)
        with job.working() as run:
            if recipe.growth > 1:  # the plan waits for the survey, which takes seconds
                run, ease = job.surveyed(run)
                plan = plan_sizes(recipe.grown(ease), job.ready_made, job.data, budget, baseline)
            announce([*plan.experts, *filter(None, [plan.baseline])], plan.gate, job.data, recipe, run)
            if recipe.growth == 1:
                run, _ = job.surveyed(run)
            gate, *trained = train_mixture(plan, job.data, recipe, run, profile)
            dense = train_alone(plan.baseline, job.data, run, profile) if plan.baseline else None
            return job.publish(lambda folder: write_bundle(folder, gate, trained, job, dense))
