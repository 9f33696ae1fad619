"""The plan in words, with a time that is estimated from a moment of real training."""

import time
from collections.abc import Sequence
from dataclasses import replace

from rich.console import Console
from torch import nn

from moelite.firmware_harness.units import short
from moelite.pipeline.cost import measure
from moelite.pipeline.data import Dataset
from moelite.pipeline.errors import BuildError
from moelite.pipeline.recipe import Recipe, Retraining, Training
from moelite.pipeline.sizers import Design, throwaway
from moelite.pipeline.sizing import ExpertPlan
from moelite.pipeline.training import Objective, Run, batch_size_for, fit

# The time of a step, against that of plain training.
FORWARD_ONLY, QUANTISATION_AWARE = 0.3, 5.0
SLIMMING_POWER = 0.7  # time falls more slowly than MACs


class _Timed(Objective):
    def __init__(self, model: nn.Module, settings: Training) -> None:
        super().__init__(model, settings)
        self.times: list[float] = []

    def after_step(self, step: int, steps: int) -> None:
        next(self.model.parameters()).sum().item()  # waits for a GPU
        self.times.append(time.perf_counter())


def _epoch_seconds(model: nn.Module, name: str, data: Dataset, settings: Training, run: Run) -> float:
    """From the second of two steps, as the first prepares the kernels."""
    size = batch_size_for(settings, data, run)
    timed = _Timed(model, settings.model_copy(update={"epochs": 1.5 / (len(data.train) // size)}))
    try:
        fit(timed, data, replace(run, checkpoints=None, console=Console(quiet=True)), name)
    except (RuntimeError, ValueError) as error:
        raise BuildError(f"{name} cannot be trained: {str(error).splitlines()[0]}") from error
    return (timed.times[-1] - timed.times[0]) * (len(data.train) // size)


def _taught(settings: Retraining, own: float, teacher: float) -> float:
    return settings.epochs * (own + FORWARD_ONLY * teacher * bool(settings.distillation))


def _expert(plan: ExpertPlan, data: Dataset, run: Run) -> tuple[str, float, float]:
    """Its line, its seconds, and the seconds of an epoch once it is slim."""
    model, recipe = throwaway(plan.make), plan.recipe
    macs = measure(model, data.shape).macs
    wide = _epoch_seconds(model, plan.name, data, recipe.train, run)
    slim = wide * min(1, plan.limit.macs / macs) ** SLIMMING_POWER
    stages = {}
    if plan.origin != "trained":
        stages["train"] = recipe.train.epochs * wide
    if plan.is_pruned:
        stages |= {"prune": recipe.prune.epochs * wide, "retrain": _taught(recipe.retrain, slim, wide)}
    stages["quantise"] = recipe.quantise.epochs * QUANTISATION_AWARE * slim
    size = f"{short(macs)} to {short(plan.limit.macs)}" if plan.is_pruned else short(macs)
    epochs = ", ".join(f"{stage} {getattr(recipe, stage).epochs:g}" for stage in stages)
    return f"{plan.name}: {size} MACs; epochs: {epochs}", sum(stages.values()), slim


def _clock(seconds: float) -> str:
    amount, unit = (
        (seconds, "s") if seconds < 100 else (seconds / 60, "min") if seconds < 6000 else (seconds / 3600, "h")
    )
    return f"{float(f'{max(amount, 1):.2g}'):g} {unit}"


def announce(experts: Sequence[ExpertPlan], gate: Design | None, data: Dataset, recipe: Recipe, run: Run) -> None:
    lines, seconds, slim = map(list, zip(*(_expert(plan, data, run) for plan in experts), strict=True))
    if gate:
        model, training = throwaway(gate.make), recipe.gate_training
        epoch = _epoch_seconds(model, "gate", data, training, run)
        routing = recipe.routing.epochs * FORWARD_ONLY * (epoch + sum(slim))
        seconds.append(
            _taught(training, epoch, min(slim)) + routing + recipe.quantise.epochs * QUANTISATION_AWARE * epoch
        )
        epochs = f"train {training.epochs:g}, routing {recipe.routing.epochs:g}, quantise {recipe.quantise.epochs:g}"
        lines.append(f"gate: {short(measure(model, data.shape).macs)} MACs; epochs: {epochs}")
    processes = f" in {run.team.size} processes" * (run.team.size > 1)
    run.console.print("Plan:", *(f"  {line}" for line in lines), sep="\n")
    run.console.print(
        f"Estimated time: about {_clock(sum(seconds))} on {run.device.type}{processes}, less any stages already done."
    )
