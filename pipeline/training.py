"""The one training loop, which every stage runs with an objective of its own."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from torch import Tensor, nn

from moelite.pipeline.augment import augment
from moelite.pipeline.checkpoint import Checkpoint, digest
from moelite.pipeline.data import Dataset, Split, to_inputs
from moelite.pipeline.data.dataset import Images, in_batches
from moelite.pipeline.errors import BuildError
from moelite.pipeline.optimiser import make_optimisers
from moelite.pipeline.precision import has_bfloat16, sparing_slow_layers
from moelite.pipeline.recipe import Augmentation, Retraining, Training
from moelite.pipeline.team import Team

WARM_UP = 0.05
FEWEST_BATCHES, SMALLEST_BATCH = 8, 16  # a small data set gets smaller batches, or it would get too few steps


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


@dataclass(frozen=True)
class Run:
    """What the stages of one build share. With a `checkpoints` folder, a stage run again resumes."""

    seed: int = 0
    augmentation: Augmentation = field(default_factory=Augmentation)
    checkpoints: Path | None = None
    device: torch.device = field(default_factory=best_device)
    console: Console = field(default_factory=lambda: Console(stderr=True))
    team: Team = field(default_factory=Team)

    @contextmanager
    def seeded(self, *names: object) -> Iterator[None]:
        """Random numbers that depend only on the seed and these names. The caller's own are left as they were."""
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(int(digest((self.seed, *names))[:15], 16))
            yield


class Objective(nn.Module):
    """A stage's loss: cross-entropy here. A subclass's modules and buffers are checkpointed with the model."""

    allows_bfloat16 = True
    pixels_at_once = math.inf  # a larger batch runs in parts, which only a model without BatchNorm allows

    def __init__(self, model: nn.Module, settings: Training) -> None:
        super().__init__()
        self.model, self.settings = model, settings

    def train(self, mode: bool = True) -> Self:
        """Only the model trains; teachers and other helpers stay in eval mode."""
        super().train(False)
        self.model.train(mode)
        return self

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.model(inputs).float(), labels, label_smoothing=self.settings.label_smoothing)

    def after_step(self, step: int, steps: int) -> None:
        """Called when `step` of `steps` optimiser steps are done."""


class Distillation(Objective):
    """Cross-entropy, mixed with the distance to a teacher's softened answers."""

    settings: Retraining

    def __init__(self, model: nn.Module, teacher: nn.Module, settings: Retraining) -> None:
        super().__init__(model, settings)
        self.teacher = teacher

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        with torch.no_grad():
            taught = self.teacher(inputs).float()
        return self.loss(self.model(inputs).float(), taught, labels)

    def loss(self, outputs: Tensor, taught: Tensor, labels: Tensor) -> Tensor:
        share, temperature = self.settings.distillation, self.settings.temperature
        student, teacher = (F.log_softmax(logits / temperature, 1) for logits in (outputs, taught))
        distance = F.kl_div(student, teacher, reduction="batchmean", log_target=True) * temperature**2
        task = F.cross_entropy(outputs, labels, label_smoothing=self.settings.label_smoothing)
        return (1 - share) * task + share * distance


def batch_size_for(settings: Training, data: Dataset, run: Run) -> int:
    """Over all processes, of which each needs two images for BatchNorm."""
    size = min(settings.batch_size, max(SMALLEST_BATCH, len(data.train) // FEWEST_BATCHES), len(data.train))
    if size < 2 * run.team.size:
        raise BuildError(f"A batch of {size} images is too small for {run.team.size} processes.")
    return size


def fit(objective: Objective, data: Dataset, run: Run, name: str) -> None:
    """Train `objective.model` in place, and leave it on the CPU in eval mode."""
    settings, team = objective.settings, run.team
    batch_size = batch_size_for(settings, data, run)
    batches = len(data.train) // batch_size
    team.align(objective)
    steps, epochs = math.ceil(settings.epochs * batches), math.ceil(settings.epochs)
    facts = (settings.model_dump(), objective.extra_repr(), run.augmentation.model_dump(), run.seed, data.fingerprint)
    checkpoint = None
    if run.checkpoints and team.leads:
        checkpoint = Checkpoint(run.checkpoints / f"{name}.pt", digest(facts, [objective]))

    objective.to(run.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    bfloat16 = objective.allows_bfloat16 and has_bfloat16(run.device)
    optimisers = make_optimisers(objective.model, settings.learning_rate, bfloat16)
    peak_rates = [optimiser.param_groups[0]["lr"] for optimiser in optimisers]
    first_epoch = 0
    if state := team.from_leader(checkpoint.load() if checkpoint else None):
        first_epoch = state["epochs"]
        objective.load_state_dict(state["objective"])
        for optimiser, stored in zip(optimisers, state["optimisers"], strict=False):
            optimiser.load_state_dict(stored)

    def take_step(step: int, rows: Tensor) -> Tensor:
        inputs = augment(data.train.images[rows], run.augmentation).to(run.device)
        labels = data.train.labels[rows].to(run.device)
        parts = max(1, math.ceil(inputs[:, 0].numel() / objective.pixels_at_once))
        for some_inputs, some_labels in zip(inputs.chunk(parts), labels.chunk(parts), strict=True):
            with torch.autocast(run.device.type, torch.bfloat16, enabled=bfloat16):
                loss: Tensor = objective(some_inputs, some_labels) * (len(some_labels) / len(labels))
            loss.backward()
        team.average([weight.grad for weight in objective.model.parameters() if weight.grad is not None])
        rate = min((step + 1) / (WARM_UP * steps), 1.0) * (1 - step / steps)
        for optimiser, peak in zip(optimisers, peak_rates, strict=True):
            optimiser.param_groups[0]["lr"] = peak * rate
            optimiser.step()
            optimiser.zero_grad()
        objective.after_step(step + 1, steps)
        return loss

    with (
        Progress(*Progress.get_default_columns(), TimeElapsedColumn(), console=run.console) as progress,
        torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=bfloat16),
        sparing_slow_layers(objective.model, run.device),
    ):
        bar = progress.add_task(f"{name:<24}", total=steps, completed=min(steps, first_epoch * batches))
        for epoch in range(first_epoch, epochs):
            with run.seeded(name, epoch):
                order = torch.randperm(len(data.train))[: min(batches, steps - epoch * batches) * batch_size]
                if not team.leads:  # the same order, but other augmentation
                    torch.manual_seed(torch.initial_seed() + team.rank)
                for step, rows in enumerate(order.split(batch_size), start=epoch * batches):
                    if not take_step(step, rows[team.rank :: team.size]).isfinite():
                        raise BuildError(
                            f"The loss of {name} diverged in epoch {epoch + 1}: it is no longer a number. "
                            f"Lower that stage's learning_rate, which is {settings.learning_rate:g}."
                        )
                    progress.advance(bar)
            team.align(objective)
            if checkpoint:
                unfinished = [optimiser.state_dict() for optimiser in optimisers if epoch + 1 < epochs]
                checkpoint.save({"epochs": epoch + 1, "objective": objective.state_dict(), "optimisers": unfinished})
    objective.cpu().eval()


def train(
    model: nn.Module, data: Dataset, settings: Training | None = None, run: Run | None = None, name: str = "train"
) -> nn.Module:
    """Train a classifier in place, and return it."""
    fit(Objective(model, settings or Training()), data, run or Run(), name)
    return model


def retrain(
    model: nn.Module,
    teacher: nn.Module,
    data: Dataset,
    settings: Retraining | None = None,
    run: Run | None = None,
    name: str = "retrain",
) -> nn.Module:
    """Train a classifier in place, distilling from `teacher`, and return it."""
    settings = settings or Retraining()
    objective = Distillation(model, teacher, settings) if settings.distillation else Objective(model, settings)
    fit(objective, data, run or Run(), name)
    return model


@torch.no_grad()
def predict_logits(model: Callable[[Tensor], Tensor], images: Images) -> Tensor:
    """A float model's outputs for uint8 NHWC images."""
    model = model.eval() if isinstance(model, nn.Module) else model
    return torch.cat([model(to_inputs(pixels)) for pixels in in_batches(images)])


def accuracy(model: nn.Module, split: Split, classes: int | None = None) -> float:
    """A float model's accuracy, in percent. With `classes`, any outputs beyond them are ignored."""
    return 100 * (predict_logits(model, split.images)[:, :classes].argmax(1) == split.labels).double().mean().item()
