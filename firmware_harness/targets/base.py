"""What a target is given, and what it gives back."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from moelite.firmware_harness.errors import CheckError

ROUTED = "routed"
TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Options:
    kernels: str | None = None
    threads: int = 1
    images: int | None = None
    python: str | None = None
    benchmark_model: Path | None = None
    delegate: str = "cpu"
    timeout: float = TIMEOUT_SECONDS


@dataclass(frozen=True)
class Measurement:
    kind: Literal["measured", "emulated", "estimated"]
    runtime: str
    # By kernel set, then by file name or ROUTED. A set that PyTorch does not simulate gets a tolerance.
    outputs: dict[str, dict[str, list[np.ndarray]]] = field(default_factory=dict)
    times: dict[str, list[float]] = field(default_factory=dict)  # microseconds, by file name or ROUTED
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)


def find_tool(name: str, cure: str) -> str:
    """On the PATH, or installed beside this Python."""
    found = shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent)
    if found is None:
        raise CheckError(f"{name} was not found. {cure}")
    return found


def call(command: Sequence[str | Path], timeout: float, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    name = Path(command[0]).name
    try:
        return subprocess.run(command, input=given, capture_output=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired as error:
        raise CheckError(f"{name} gave no result in {timeout:g} s. Raise --timeout or lower --images.") from error
    except OSError as error:
        raise CheckError(f"{command[0]} could not be started: {error.strerror}.") from error


def last_words(done: subprocess.CompletedProcess[bytes]) -> str:
    lines = (done.stderr.strip() or done.stdout.strip()).decode(errors="replace").splitlines()
    return lines[-1].strip() if lines else f"exit status {done.returncode}"
