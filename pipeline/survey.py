"""What a briefly trained model tells of the data: which changes keep the class, and how hard the images are."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from moelite.pipeline.augment import augment
from moelite.pipeline.backbones import make_backbone
from moelite.pipeline.data import Dataset
from moelite.pipeline.data.dataset import in_batches
from moelite.pipeline.recipe import Augmentation, Flip, Training
from moelite.pipeline.training import Run, accuracy, predict_logits, train

FLIPS: dict[Flip, Callable[[Tensor], Tensor]] = {
    "horizontal": lambda x: x.flip(3),
    "vertical": lambda x: x.flip(2),
    "diagonal": lambda x: x.transpose(2, 3),
}
PROBE_STEPS, PROBE_BATCH, MOST_PROBE_EPOCHS = 300, 64, 12
TOLERATED_LOSS = 0.02
DECISIVE_IMAGES = 200  # with fewer, a harmful flip could pass, so only the one that suits most photos is tried
TOLERATED_ERRORS = 1.25  # times those on unchanged images
USUAL_ERROR = 30  # of the probe, in percent


def train_probe(data: Dataset, run: Run) -> nn.Module:
    """A small model, trained briefly, on images that are only shifted."""
    run = replace(run, augmentation=Augmentation(flips=(), shift=run.augmentation.shift))
    sample = replace(data, train=data.train.balanced_sample(PROBE_STEPS * PROBE_BATCH))
    epochs = min(MOST_PROBE_EPOCHS, math.ceil(PROBE_STEPS * PROBE_BATCH / len(sample.train)))
    with run.seeded("flips"):
        probe = make_backbone("plain", data.shape, len(data.labels), detailed=max(data.shape[1:]) < 16)
    return train(probe, sample, Training(epochs=epochs, batch_size=PROBE_BATCH), run, "flips")


def screened(settings: Augmentation, probe: nn.Module, data: Dataset, run: Run) -> Augmentation:
    """Without jitter or erasing where it misleads the probe: there, it destroys what tells the classes apart."""

    @torch.no_grad()
    def errors(**change: Any) -> int:
        with run.seeded("screen"):
            inputs = (augment(pixels, Augmentation(shift=0, **change)) for pixels in in_batches(data.validation.images))
            return int((torch.cat([probe(x).argmax(1) for x in inputs]) != data.validation.labels).sum())

    most = TOLERATED_ERRORS * errors()
    harmful = [key for key in ("jitter", "erase") if errors(**{key: getattr(settings, key)}) > most]
    return settings.model_copy(update=dict.fromkeys(harmful, 0.0))


def ease(probe: nn.Module, data: Dataset) -> float:
    """How many times fewer images than usual will reach a dear expert; at least 1."""
    return max(1.0, USUAL_ERROR / max(100 - accuracy(probe, data.validation), 1))


def choose_flips(data: Dataset, run: Run | None = None, probe: nn.Module | None = None) -> tuple[Flip, ...]:
    """A flip is safe if the probe does as well on flipped validation images."""
    probe = probe or train_probe(data, run or Run())

    def correct(change: Callable[[Tensor], Tensor]) -> Tensor:
        logits = predict_logits(lambda x: probe(change(x)), data.validation.images)
        return (logits.argmax(1) == data.validation.labels).double()

    upright, is_decisive = correct(lambda x: x), len(data.validation) >= DECISIVE_IMAGES

    def is_safe(flip: Flip) -> bool:
        lost = upright - correct(FLIPS[flip])
        error = float(lost.std(correction=0)) / math.sqrt(len(lost))
        return float(lost.mean()) <= TOLERATED_LOSS + (1 if is_decisive else 2) * error

    candidates: list[Flip] = list(FLIPS) if is_decisive else ["horizontal"]
    return tuple(
        flip for flip in candidates if (flip != "diagonal" or data.shape[1] == data.shape[2]) and is_safe(flip)
    )
