"""The names of a bundle's files, and writing that leaves no half a file."""

import json
from pathlib import Path
from typing import Any

MANIFEST, GATE, SINGLE_FILE = "manifest.json", "gate.tflite", "model.tflite"
PARITY, VALIDATION, RUNNER, REPORT = "parity.npz", "validation.npz", "run.py", "report.json"


def networks(manifest: dict[str, Any]) -> list[dict[str, Any]]:
    """The gate, then the experts."""
    return [manifest["gate"], *manifest["experts"]]


def beside(path: Path, name: str) -> Path:
    """A bundle's file of this name; for a lone model.tflite, model.NAME."""
    return path / name if path.is_dir() else path.with_suffix(f".{name}")


def write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def to_json(value: Any) -> bytes:
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode(errors="backslashreplace") + b"\n"
