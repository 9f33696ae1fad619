"""Data, training, pruning, quantisation-aware training and gating: each stage alone, or all through `build`."""

import importlib
from typing import Any

from moelite.pipeline.errors import BuildError

# Imported on first use, so that the commands that need no torch start quickly, and work where it is not installed.
_MODULES = {
    "Augmentation": "recipe",
    "Cost": "cost",
    "Dataset": "data",
    "Pruning": "recipe",
    "Quantisation": "recipe",
    "Recipe": "recipe",
    "Retraining": "recipe",
    "Routing": "recipe",
    "Run": "training",
    "Training": "recipe",
    "accuracy": "training",
    "build": "building",
    "choose_flips": "survey",
    "compress": "compressing",
    "convert": "converting",
    "load_data": "data",
    "load_recipe": "recipe",
    "make_backbone": "backbones",
    "prune": "pruning",
    "quantise": "qat",
    "remove_channels": "channels",
    "retrain": "training",
    "to_inputs": "data",
    "train": "training",
    "train_gate": "gating",
}
__all__ = ["BuildError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    except ModuleNotFoundError as error:
        raise BuildError(f"{name} needs {error.name}. Install moelite with its dependencies.") from error
