"""parity.npz: inputs, and what PyTorch computed for them, so that a check needs no torch."""

import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from moelite.firmware_harness.runner import BundleError

MOST_INPUT_BYTES = 64_000_000


def most_inputs(bytes_each: int) -> int:
    return max(1, MOST_INPUT_BYTES // bytes_each)


def to_npz(arrays: Mapping[str, Any]) -> bytes:
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def read_npz(source: Path | io.BytesIO) -> dict[str, np.ndarray]:
    try:
        with np.lib.npyio.NpzFile(source, allow_pickle=False) as archive:  # type: ignore[arg-type]
            return dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise BundleError(f"{source} cannot be read as an .npz of plain arrays: {error}") from error


def spread(count: int, most: int) -> np.ndarray:
    """Up to `most` of `count` rows, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


@dataclass(frozen=True)
class Expected:
    """One file's outputs in PyTorch."""

    real: list[np.ndarray]  # the float model's, in steps of each output's grid
    integers: Mapping[str, list[np.ndarray]]  # by kernel set; one that is absent equals "reference"
    slack: Sequence[int]  # the steps by which each output may differ: 1 for a softmax

    def on(self, kernels: str) -> list[np.ndarray]:
        return self.integers.get(kernels) or self.integers["reference"]

    def rows(self, rows: np.ndarray) -> "Expected":
        integers = {kernels: [y[rows] for y in outputs] for kernels, outputs in self.integers.items()}
        return replace(self, real=[y[rows] for y in self.real], integers=integers)


@dataclass(frozen=True)
class Parity:
    inputs: np.ndarray  # int8, as the files take them
    labels: np.ndarray | None
    files: list[Expected]  # in a bundle: the gate, then the experts

    def at_most(self, count: int) -> "Parity":
        rows = spread(len(self.inputs), count)
        labels = None if self.labels is None else self.labels[rows]
        return Parity(self.inputs[rows], labels, [file.rows(rows) for file in self.files])

    def to_bytes(self) -> bytes:
        kept = self.at_most(most_inputs(self.inputs[0].nbytes))
        arrays = {"inputs": kept.inputs} | ({} if kept.labels is None else {"labels": kept.labels})
        for place, file in enumerate(kept.files):
            arrays[f"{place}/slack"] = np.array(file.slack)
            for kind, outputs in {"float": file.real, **file.integers}.items():
                arrays |= {f"{place}/{kind}/{index}": output for index, output in enumerate(outputs)}
        return to_npz(arrays)

    @classmethod
    def read(cls, path: Path, count: int) -> "Parity":
        """The record of `count` files."""
        arrays, files = read_npz(path), []
        try:
            for place in range(count):
                slack = arrays[f"{place}/slack"].tolist()
                kinds = {key.split("/")[1] for key in arrays if key.startswith(f"{place}/")} - {"slack"}
                outputs = {kind: [arrays[f"{place}/{kind}/{i}"] for i in range(len(slack))] for kind in kinds}
                files.append(Expected(outputs.pop("float"), outputs, slack))
            return cls(arrays["inputs"], arrays.get("labels"), files)
        except KeyError as error:
            raise BundleError(f"{path} is damaged: it lacks {error}.") from error
