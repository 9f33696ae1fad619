"""A model from what the user typed: a torchvision or timm name, package.module:factory, a .pt2 or an .onnx."""

import difflib
import importlib
import pickle
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from moelite.converters.onnx_route import onnx_input_shape
from moelite.converters.pt2 import load_pt2
from moelite.pipeline.backbones import FAMILIES
from moelite.pipeline.backbones.classic import CLASSICS
from moelite.pipeline.errors import BuildError

State = dict[str, Tensor]
CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model", "net")
WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")


@dataclass(frozen=True)
class Source:
    """A model, and what is known of its input. `mean` and `std` are for pixels scaled to 0..1."""

    model: nn.Module | Path
    channels: int | None = None
    size: tuple[int, ...] | None = None  # that it was made for
    usual_size: tuple[int, ...] | None = None  # of its architecture, where its own is unknown
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    has_weights: bool = False  # from a file or a download
    is_trainable: bool = True

    def normalisation(self, channels: int) -> tuple[Tensor, Tensor]:
        """The mean and the std of each channel."""
        if not {len(self.mean), len(self.std)} <= {1, channels} or min(self.std) <= 0:
            raise BuildError(f"--mean and --std each take one number or {channels}, and --std must be positive.")
        mean, std = (torch.tensor(values, dtype=torch.float32).expand(channels) for values in (self.mean, self.std))
        return mean, std


def read_weights(path: Path) -> State:
    """A state dict, alone or within a training checkpoint. Nothing in the file is run."""
    try:
        stored: Any = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, SafetensorError) as error:
        raise BuildError(f"{path} is not plain weights. Save them with torch.save(model.state_dict(), ...).") from error
    if isinstance(stored, Mapping):
        stored = next((stored[key] for key in CHECKPOINT_KEYS if isinstance(stored.get(key), Mapping)), stored)
    if not (isinstance(stored, Mapping) and stored and all(isinstance(value, Tensor) for value in stored.values())):
        raise BuildError(f"{path} holds no state dict, neither alone nor under one of: {', '.join(CHECKPOINT_KEYS)}.")
    return dict(stored)


def _unwrapped(state: State, model: nn.Module) -> State:
    """Without the prefix that DataParallel, torch.compile or a trainer puts on every key."""
    for prefix in WRAPPER_PREFIXES * 2:
        if state.keys() != model.state_dict().keys() and all(key.startswith(prefix) for key in state):
            state = {key.removeprefix(prefix): value for key, value in state.items()}
    return state


def _load_into(model: nn.Module, state: State) -> nn.Module:
    try:
        model.load_state_dict(_unwrapped(state, model))
    except RuntimeError as error:
        reason = str(error).splitlines()[1].strip()
        raise BuildError(f"The weights do not fit {type(model).__name__}. {reason[:300]}") from error
    return model.eval()


def _classes(skeleton: nn.Module, state: State) -> int:
    """The number of classes that the weights were trained for."""
    head = [key for key, value in skeleton.state_dict().items() if value.ndim > 1][-1]
    return len(_unwrapped(state, skeleton).get(head, skeleton.state_dict()[head]))


def _download_failure(name: str, error: Exception) -> BuildError:
    reason = str(error).strip().partition("\n")[0]
    return BuildError(f"The pretrained weights of {name} could not be loaded ({reason}). Pass --weights FILE.")


def _from_torchvision(name: str, state: State | None) -> Source:
    from torchvision import models

    weights = models.get_model_weights(name)["DEFAULT"]
    usual = weights.transforms()
    size, normalisation = (usual.crop_size[0],) * 2, (tuple(usual.mean), tuple(usual.std))
    if state is None:
        try:
            return Source(models.get_model(name, weights=weights).eval(), 3, size, size, *normalisation)
        except OSError as error:
            raise _download_failure(name, error) from error
    if name in ("googlenet", "inception_v3"):
        raise BuildError(f"Give {name} as package.module:factory: its transform_input setting is not in the weights.")
    model = models.get_model(name)
    if (classes := _classes(model, state)) != len(weights.meta["categories"]):
        model = models.get_model(name, num_classes=classes)
    return Source(_load_into(model, state), 3, None, size, *normalisation)


def _from_timm(name: str, state: State | None) -> Source:
    import timm

    if not timm.is_model(name):
        from torchvision import models

        close = difflib.get_close_matches(
            name, [*FAMILIES, *CLASSICS, *models.list_models(models), *timm.list_models()], 1
        )
        raise BuildError(f"There is no model or file {name}." + "".join(f" Did you mean {c}?" for c in close))
    try:
        model = timm.create_model(name, pretrained=state is None).eval()
    except (OSError, RuntimeError) as error:
        raise _download_failure(name, error) from error
    config = timm.data.resolve_model_data_config(model)
    if state is not None:
        model = _load_into(timm.create_model(name, num_classes=_classes(model, state)), state)
    channels, *size = config["input_size"]
    return Source(model, channels, None if state else tuple(size), tuple(size), config["mean"], config["std"])


def _from_factory(name: str, state: State | None) -> Source:
    module, _, attribute = name.partition(":")
    sys.path.insert(0, str(Path.cwd()))
    try:
        made = getattr(importlib.import_module(module), attribute)
        model = made if isinstance(made, nn.Module) else made()
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise BuildError(f"{name} cannot be imported and called without arguments: {error}") from error
    finally:
        sys.path.remove(str(Path.cwd()))
    if not isinstance(model, nn.Module):
        raise BuildError(f"{name} gives a {type(model).__name__}, not an nn.Module.")
    return from_module(_load_into(model, state) if state else model)


def from_module(model: nn.Module) -> Source:
    first = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
    return Source(model, first.in_channels if first and first.in_channels in (1, 3) else None)


def load_model(model: str | Path, weights: str | Path | None = None) -> Source:
    name, path = str(model), Path(model)
    if path.suffix.lower() in (".pt2", ".onnx"):
        if weights:
            raise BuildError(f"{path} holds its own weights; leave out --weights.")
        loaded = load_pt2(path) if path.suffix.lower() == ".pt2" else path
        channels, *size = onnx_input_shape(path) if isinstance(loaded, Path) else loaded.shape
        return Source(loaded, channels or None, tuple(size) if all(size) else None, is_trainable=False)
    if path.is_file():
        raise BuildError(f"{path} is not a .pt2 or an .onnx. Name the model, and pass this file as --weights.")
    state = read_weights(Path(weights)) if weights else None
    if ":" in name:
        return replace(_from_factory(name, state), has_weights=bool(state))
    from torchvision import models

    if name.removeprefix("torchvision/") in models.list_models(models):
        return replace(_from_torchvision(name.removeprefix("torchvision/"), state), has_weights=True)
    return replace(_from_timm(name.removeprefix("timm/"), state), has_weights=True)
