"""Recipes: every setting of a build, typed, and read from TOML."""

import difflib
import re
import tomllib
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from moelite.pipeline.errors import BuildError

BUILT_IN = resources.files(__package__) / "recipes"
MAX_EXPERTS = 8
DEAREST_GATE = 0.5

Share = Annotated[float, Field(ge=0, lt=1)]
Weight = Annotated[float, Field(ge=0)]
Family = Literal["plain", "residual", "mobile", "inverted"]
Epochs = PositiveInt | PositiveFloat
Flip = Literal["horizontal", "vertical", "diagonal"]


def optional(default: Any) -> Any:
    """A key that is stored only when it is changed, so that checkpoints made without it still match."""
    return Field(default, exclude_if=lambda value: value == default)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                close = difflib.get_close_matches(key, cls.model_fields, 1)
                hint = f"Did you mean '{close[0]}'?" if close else f"The keys are: {', '.join(cls.model_fields)}."
                raise ValueError(f"unknown key '{key}'. {hint}")
        return given

    @classmethod
    def checked(cls, given: dict[str, Any], subject: str) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            place = "".join(f", {part}" for part in first["loc"] if not re.search(r"\[|^constrained-", str(part)))
            raise BuildError(f"{subject}{place}: {first['msg'].removeprefix('Value error, ')}") from error


class Augmentation(Section):
    flips: tuple[Flip, ...] | Literal["auto"] = "auto"
    shift: Share = 0.07
    jitter: Share = 0.0
    erase: Share = 0.0


class Training(Section):
    epochs: Epochs = 20
    learning_rate: PositiveFloat = 0.03
    batch_size: Annotated[int, Field(ge=2)] = 128
    label_smoothing: Share = 0.05


class Finetuning(Training):
    epochs: Epochs = 15
    learning_rate: PositiveFloat = 0.002
    batch_size: Annotated[int, Field(ge=2)] = 32


class Pruning(Training):
    epochs: Epochs = 6
    learning_rate: PositiveFloat = 0.02
    sparsity: Share = 0.3
    initial_sparsity: Share = 0.0
    classifier_sparsity: Share = 0.15
    updates: PositiveInt = 20
    min_kept: Share = 0.2
    multiple: PositiveInt = 4


class Retraining(Training):
    epochs: Epochs = 20
    learning_rate: PositiveFloat = 0.02
    distillation: Annotated[float, Field(ge=0, le=1)] = 0.5
    temperature: PositiveFloat = 2.0


class Quantisation(Retraining):
    epochs: Epochs = 2
    learning_rate: PositiveFloat = 0.0005
    error_weight: Weight = 1.0
    calibration_images: PositiveInt = 512


class Routing(Training):
    epochs: Epochs = 3
    top_k: PositiveInt | None = None
    early_stop: bool = True
    noise: bool = True
    balance_weight: Weight = 0.05
    cost_weight: Weight = 0.05


class Gate(Section):
    backbone: Family = "mobile"
    cost: PositiveFloat = 0.25
    depth: PositiveInt = 2
    detailed: bool = optional(True)


class Expert(Section):
    name: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,39}$")]
    backbone: str = "mobile"  # a family, or a ready-made model
    cost: PositiveFloat = 1.0
    depth: PositiveInt = 2
    detailed: bool = optional(True)
    stem_side: PositiveInt = optional(8)
    weights: str | None = optional(None)
    mean: tuple[float, ...] | None = optional(None)
    std: tuple[PositiveFloat, ...] | None = optional(None)


class Recipe(Section):
    version: Literal[1] = 1
    macs_per_pixel: PositiveFloat = 2500
    growth: Annotated[float, Field(ge=1)] = optional(1.0)
    screen_augmentation: bool = optional(False)
    gate: Gate = Gate()
    experts: Annotated[tuple[Expert, ...], Field(min_length=1, max_length=MAX_EXPERTS)] = (
        Expert(name="small", cost=0.8),
        Expert(name="large", cost=3.0),
    )
    augmentation: Augmentation = Augmentation()
    train: Training = Training()
    finetune: Finetuning = optional(Finetuning())
    prune: Pruning = Pruning()
    retrain: Retraining = Retraining()
    quantise: Quantisation = Quantisation()
    routing: Routing = Routing()

    @model_validator(mode="after")
    def _check_experts(self) -> Self:
        names = ["gate", *(expert.name for expert in self.experts)]
        if len(set(names)) < len(names):
            raise ValueError("each expert needs a name of its own, other than 'gate'.")
        if self.top_k > len(self.experts):
            raise ValueError(f"routing.top_k is {self.top_k}, but there are {len(self.experts)} experts.")
        return self

    def with_experts(self, experts: Sequence[Expert]) -> Self:
        routing = self.routing.model_copy(
            update={"top_k": self.routing.top_k and min(self.routing.top_k, len(experts))}
        )
        return self.model_copy(update={"experts": tuple(experts), "routing": routing})

    def for_finetuning(self) -> Self:
        """The stages of a model that has learnt already, which the usual rates would make it forget."""
        gentler = min(1.0, self.finetune.learning_rate / self.retrain.learning_rate)
        stages = {
            name: stage.model_copy(
                update={"learning_rate": stage.learning_rate * gentler, "batch_size": self.finetune.batch_size}
            )
            for name, stage in (("prune", self.prune), ("retrain", self.retrain), ("quantise", self.quantise))
        }
        return self.model_copy(update=stages | {"train": self.finetune})

    def grown(self, ease: float) -> Self:
        """With dearer networks, as few easy images get past the gate. The gate must leave room for the experts."""
        factor = min(ease, self.growth)
        gate = self.gate.model_copy(update={"cost": max(self.gate.cost, min(self.gate.cost * factor, DEAREST_GATE))})
        experts = tuple(expert.model_copy(update={"cost": expert.cost * factor}) for expert in self.experts)
        return self.model_copy(update={"gate": gate, "experts": experts})

    @property
    def gate_training(self) -> Retraining:
        return self.retrain.model_copy(update={"epochs": self.train.epochs + self.retrain.epochs})

    @property
    def top_k(self) -> int:
        return self.routing.top_k or len(self.experts)


def load_recipe(source: str | Path | Recipe) -> Recipe:
    """Read a built-in recipe by name, or a TOML file. Keys left out keep their defaults."""
    if isinstance(source, Recipe):
        return source
    built_in = {file.name.removesuffix(".toml"): file for file in BUILT_IN.iterdir()}
    file = built_in.get(str(source), Path(source))
    if not file.is_file():
        raise BuildError(f"The recipe {source} is not a file, nor one of: {', '.join(sorted(built_in))}.")
    try:
        recipe = Recipe.checked(tomllib.loads(file.read_text(encoding="utf-8-sig")), f"The recipe {source}")
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise BuildError(f"The recipe {source} is not TOML in UTF-8: {error}") from error
    beside = [
        e.model_copy(update={"weights": e.weights and str(Path(source).parent / e.weights)}) for e in recipe.experts
    ]
    return recipe.with_experts(beside)
