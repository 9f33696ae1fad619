"""The names of a bundle's files, and writing that leaves no half a file."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

MANIFEST, GATE, SINGLE_FILE = "manifest.json", "gate.tflite", "model.tflite"
PARITY, VALIDATION, RUNNER, REPORT = "parity.npz", "validation.npz", "run.py", "report.json"
BESIDE_MODELS = (MANIFEST, SINGLE_FILE, PARITY, VALIDATION, RUNNER, REPORT, "report.html")
BASELINE = "baseline"  # a folder, with the dense model as a bundle of its own


def beside(path: Path, name: str) -> Path:
    """A bundle's file of this name; for a lone model.tflite, model.NAME."""
    return path / name if path.is_dir() else path.with_suffix(f".{name}")


def runner_source() -> bytes:
    return Path(__file__).with_name("runner.py").read_bytes()


def write_whole(contents: Mapping[Path, bytes]) -> None:
    """No file changes until all are written."""
    partials = {path: path.with_name(f".{path.name}.{os.getpid()}.partial") for path in contents}
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            partials[path].write_bytes(content)
        for path, partial in partials.items():
            partial.replace(path)
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


def to_json(value: Any) -> bytes:
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode(errors="backslashreplace") + b"\n"
