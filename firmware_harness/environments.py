"""Tools whose requirements clash with ours, each in a virtual environment of its own."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from moelite.firmware_harness.errors import CheckError
from moelite.firmware_harness.targets.base import call, last_words

INSTALL_SECONDS = 3600


@dataclass(frozen=True)
class Tool:
    requirements: tuple[str, ...]
    minors: tuple[int, ...]  # of Python 3, best first


TOOLS = {
    "tflite-runtime": Tool(("tflite-runtime", "numpy<2"), (11, 10, 9, 8, 7)),
    "onnx2tf": Tool(("onnx2tf[tensorflow]==2.6.9",), (12, 13)),
}


def home() -> Path:
    """Where environments, downloads and decoded images are kept."""
    return Path(os.environ.get("MOELITE_HOME") or Path.home() / ".cache" / "moelite")


def _python(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def python_of(tool: str) -> Path:
    folder = home() / "environments" / tool
    if not (folder / "complete").exists():
        raise CheckError(f"{tool} has no environment yet. Run `moelite setup {tool}`.")
    return _python(folder)


def _suits(python: str, tool: Tool) -> bool:
    done = subprocess.run([python, "-c", "import sys; print(sys.version_info[1])"], capture_output=True, check=False)
    return done.stdout.strip() in [str(minor).encode() for minor in tool.minors]


def setup(tool: str, python: str | Path | None = None) -> Path:
    """Make the tool's environment from `python`, or from a suitable one on the PATH. Returns its Python."""
    if tool not in TOOLS:
        raise CheckError(f"There is no tool '{tool}'. The tools are: {', '.join(TOOLS)}.")
    needs = TOOLS[tool]
    names = [str(python)] if python else [sys.executable, *(f"python3.{minor}" for minor in needs.minors)]
    base = next((found for name in names if (found := shutil.which(name)) and _suits(found, needs)), None)
    if base is None:
        raise CheckError(f"{tool} needs Python 3.{min(needs.minors)} to 3.{max(needs.minors)}. Name one with --python.")
    folder = home() / "environments" / tool
    steps: list[list[str | Path]] = [
        [base, "-m", "venv", "--clear", folder],
        [_python(folder), "-m", "pip", "install", "--quiet", *needs.requirements],
    ]
    for step in steps:
        if (done := call(step, INSTALL_SECONDS)).returncode:
            raise CheckError(f"The environment for {tool} could not be made: {last_words(done)}")
    (folder / "complete").touch()
    return _python(folder)
