"""A stage's checkpoint: written whole or not at all, and only ever resumed by the work that wrote it."""

import hashlib
import io
import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from moelite.firmware_harness.files import write_whole
from moelite.pipeline.errors import BuildError

FORMAT_VERSION = 1


def digest(settings: object, modules: Iterable[nn.Module] = ()) -> str:
    """A key for some settings and the modules' present weights."""
    result = hashlib.sha256(repr(settings).encode())
    for module in modules:
        for name, tensor in module.state_dict().items():
            result.update(f"{name}{tuple(tensor.shape)}".encode())
            result.update(tensor.cpu().numpy().tobytes())
    return result.hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    key: str

    def load(self) -> dict[str, Any] | None:
        """The stored state, or None if there is none for this key."""
        if not self.path.exists():
            return None
        try:
            stored = torch.load(self.path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise BuildError(f"The checkpoint {self.path} is damaged. Delete it to redo that stage.") from error
        if stored["format_version"] > FORMAT_VERSION:
            raise BuildError(f"The checkpoint {self.path} is from a newer moelite. Upgrade, or delete it.")
        return stored["state"] if stored["key"] == self.key else None

    def save(self, state: dict[str, Any]) -> None:
        content = io.BytesIO()  # torch's own writer would hide a full disk behind a RuntimeError
        torch.save({"format_version": FORMAT_VERSION, "key": self.key, "state": state}, content)
        write_whole({self.path: content.getvalue()})
