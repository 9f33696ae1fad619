"""Experts whose architecture is given, so that only pruning can size them."""

import copy
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import torch
from rich.console import Console
from torch import nn

from moelite.converters import ConversionError, Profile, calibrate
from moelite.pipeline.adapting import adapt
from moelite.pipeline.backbones import FAMILIES
from moelite.pipeline.backbones.classic import CLASSICS, make_classic
from moelite.pipeline.data import Dataset, to_inputs
from moelite.pipeline.errors import BuildError
from moelite.pipeline.recipe import MAX_EXPERTS, Expert
from moelite.pipeline.sources import Source, from_module, load_model
from moelite.pipeline.training import accuracy

PRETRAINED = "timm/mobilenetv2_100.ra_in1k"
CHEAPEST_COST, DEAREST_COST = 0.7, 3.0
JUDGING_IMAGES = 200
FEW_PER_CLASS, SMALLEST_PHOTO = 200, 24

# fresh: it must learn from nothing. transfer: it learnt other classes. trained: it knows these.
Origin = Literal["fresh", "transfer", "trained"]
Given = str | nn.Module


@dataclass(frozen=True)
class ReadyMade:
    make: Callable[[], nn.Module]
    origin: Origin = "fresh"
    spared: bool = False  # pruned only for a budget, as there are too few images to recover on


def has_few_photos(data: Dataset) -> bool:
    return len(data.train) < FEW_PER_CLASS * len(data.labels) and min(data.shape[1:]) >= SMALLEST_PHOTO


def describe_experts(given: Sequence[Given], mean: Sequence[float] | None, std: Sequence[float] | None) -> list[Expert]:
    """From MODEL or MODEL=WEIGHTS, or modules, the cheapest first."""
    if len(given) > MAX_EXPERTS:
        raise BuildError(f"There are {len(given)} experts; the limit is {MAX_EXPERTS}.")
    experts: list[Expert] = []
    for model, cost in zip(given, np.geomspace(CHEAPEST_COST, DEAREST_COST, len(given)), strict=True):
        backbone, _, weights = (type(model).__name__ if isinstance(model, nn.Module) else str(model)).partition("=")
        word = re.split("[/:]", backbone)[-1].partition(".")[0].lower()
        name = re.sub("[^a-z0-9_-]", "", word).lstrip("_-")[:36] or "expert"
        if name in ("gate", *(expert.name for expert in experts)):
            name += f"-{len(experts) + 1}"
        facts: dict[str, object] = {"weights": weights or None}
        if len(given) == 1 or weights or ":" in backbone or isinstance(model, nn.Module):
            facts |= {"mean": mean, "std": std}  # beside the user's own models, a download keeps its own
        experts.append(Expert.checked({"name": name, "backbone": backbone, "cost": cost, **facts}, "The expert"))
    return experts


def load_source(expert: Expert, module: Given | None = None) -> Source | None:
    """None for one of our own backbones."""
    if isinstance(module, nn.Module):
        source = from_module(module)
    elif expert.backbone in FAMILIES or expert.backbone in CLASSICS:
        if expert.weights:
            raise BuildError(f"{expert.backbone} is made anew for the data, and takes no weights.")
        return None
    else:
        source = load_model(expert.backbone, expert.weights)
    return replace(source, mean=expert.mean or source.mean, std=expert.std or source.std)


def prepare(
    expert: Expert, source: Source | None, data: Dataset, profile: Profile, console: Console
) -> ReadyMade | None:
    """None for a family. A model that cannot be converted is refused here, before any training."""
    if source is None:
        make = partial(make_classic, expert.backbone, data.shape, len(data.labels), expert.stem_side)
        return ReadyMade(make) if expert.backbone in CLASSICS else None
    model, is_replaced = adapt(source, expert.backbone, data)
    try:
        calibrate(model, to_inputs(data.train.images[:2]), profile)
    except ConversionError as error:
        raise BuildError(f"{expert.backbone} cannot be converted: {error}") from error
    has_learnt = source.has_weights or any(
        key.endswith("num_batches_tracked") and torch.any(value > 0) for key, value in model.state_dict().items()
    )
    origin: Origin = "transfer" if has_learnt else "fresh"
    verdict = f"gets a new head for {len(data.labels)} classes"
    if not is_replaced:
        sample = data.validation.balanced_sample(JUDGING_IMAGES)
        score, chance = accuracy(model, sample), 100 * int(sample.labels.bincount().max()) / len(sample)
        verdict = f"scores {score:.1f}% on {len(sample)} validation images as it is"
        if score >= chance + (100 - chance) / 2:
            origin = "trained"
        elif has_learnt:
            verdict += " (if it should do better, check --mean, --std, --image-size and the order of the classes)"
    step = {"fresh": "trained from the start", "transfer": "fine-tuned", "trained": "taken as trained"}[origin]
    console.print(f"{expert.backbone} {verdict}, and will be {step}.")
    return ReadyMade(partial(copy.deepcopy, model), origin, spared=origin == "transfer" and has_few_photos(data))
