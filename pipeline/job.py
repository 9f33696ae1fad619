"""What `build` and `compress` share: opening the data and the models, and publishing a checked result."""

import errno
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from rich.console import Console

from moelite.converters import Profile
from moelite.converters.passes import require_profile
from moelite.firmware_harness import CheckResult, check
from moelite.firmware_harness.targets import tflm
from moelite.pipeline.data import Dataset, DataSource, ImageSize, load_data
from moelite.pipeline.data.loading import USUAL_SIDE
from moelite.pipeline.errors import BuildError
from moelite.pipeline.ready_made import Given, ReadyMade, has_few_photos, load_source, prepare
from moelite.pipeline.recipe import Expert, Recipe
from moelite.pipeline.sizing import Budget
from moelite.pipeline.survey import choose_flips, ease, screened, train_probe
from moelite.pipeline.team import Team
from moelite.pipeline.training import Run
from moelite.pipeline.workspace import Workspace, open_workspace, require_ours

TRANSFER_SIDE = 128  # downloaded weights lose much of their worth on smaller images


@dataclass(frozen=True)
class Job:
    out: Path
    data: Dataset
    recipe: Recipe
    ready_made: dict[str, ReadyMade]  # by the expert's name
    budget: Budget
    profile: Profile
    run: Run

    @contextmanager
    def working(self) -> Iterator[Run]:
        """Hold the output folder, and keep checkpoints in it."""
        try:
            with ExitStack() as held:
                if self.run.team.leads:
                    held.enter_context(open_workspace(self.out))
                yield replace(self.run, checkpoints=Workspace(self.out).checkpoints)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise BuildError(
                f"The disk of {self.out} is full. Free some space and run this again to resume."
            ) from error

    def surveyed(self, run: Run) -> tuple[Run, float]:
        """The run with its augmentation chosen, and how easy the images are."""
        recipe, chosen = self.recipe, run.augmentation
        if chosen.flips != "auto" and recipe.growth == 1 and not recipe.screen_augmentation:
            return run, 1.0
        probe = train_probe(self.data, run)
        if chosen.flips == "auto":
            chosen = chosen.model_copy(update={"flips": choose_flips(self.data, run, probe)})
        if recipe.screen_augmentation:
            chosen = screened(chosen, probe, self.data, run)
        changes = [key for key in ("shift", "jitter", "erase") if getattr(chosen, key)]
        run.console.print(f"Flips that keep the class: {', '.join(chosen.flips) or 'none'}")
        run.console.print(f"Other augmentation: {', '.join(changes) or 'none'}")
        chosen, easiness = run.team.from_leader((chosen, ease(probe, self.data)))
        return replace(run, augmentation=chosen), easiness

    def publish(self, write: Callable[[Path], None]) -> CheckResult:
        """Have the leader write the files aside, check them, and only then put them in place."""
        result = None
        if self.run.team.leads:
            workspace = Workspace(self.out)
            with self.run.console.status("Running the test split, simulating it and checking the files"):
                write(staging := workspace.new_staging())
                result = self.checked(staging)
            workspace.publish(staging)
        return cast(CheckResult, self.run.team.from_leader(result))

    def checked(self, staged: Path) -> CheckResult:
        is_micro = (self.budget["max_ram"] or self.profile == "mcu") and tflm.is_installed()
        result = check(staged, ["host", "tflm"] if is_micro else "host")
        if not result.holds:
            faults = result.errors + [fault for entry in result.targets for fault in entry["faults"]]
            raise BuildError(f"The new bundle failed its check, and was left in {staged}: {faults[0]}")
        return result


def _summarise(data: Dataset, console: Console) -> None:
    channels, height, width = data.shape
    counts = data.train.labels.bincount(minlength=len(data.labels))
    console.print(
        f"{len(data.train):,} training, {len(data.validation):,} validation and {len(data.test):,} test images "
        f"of {height}×{width}×{channels}; {len(data.labels)} classes of {counts.min():,} to {counts.max():,} images."
    )


def open_job(
    source: DataSource,
    out: Path,
    recipe: Recipe,
    experts: Sequence[tuple[Expert, Given | None]],
    image_size: ImageSize | None,
    budget: Budget,
    profile: Profile,
    seed: int,
    team: Team,
    quiet: bool,
) -> Job:
    """Everything that can be refused without training is refused here, before `out` is touched."""
    require_profile(profile)
    require_ours(out)
    console = Console(stderr=True, quiet=quiet or not team.leads, markup=False, highlight=False, soft_wrap=True)
    run = Run(seed, recipe.augmentation, console=console, team=team)
    with run.seeded("models"):
        models = {expert.name: load_source(expert, module) for expert, module in experts}
    known = [model for model in models.values() if model]
    if image_size is None and any(model.size for model in known):
        image_size = TRANSFER_SIDE
    usual_side = max((model.usual_size[0] for model in known if model.usual_size), default=USUAL_SIDE)
    data = load_data(source, image_size, usual_side, console.quiet)
    if not team.agrees_on(data.fingerprint):
        raise BuildError("The processes see different data. Give every machine the same copy.")
    _summarise(data, console)
    with run.seeded("heads"):
        prepared = {e.name: prepare(e, models[e.name], data, profile, console) for e, _ in experts}
    ready_made = {name: model for name, model in prepared.items() if model}
    if has_few_photos(data) and all(model.origin == "fresh" for model in ready_made.values()):
        console.print(
            "These are too few photos to train a CNN from nothing. `moelite build --pretrained` starts from ImageNet."
        )
    return Job(out, data, recipe, ready_made, budget, profile, run)
